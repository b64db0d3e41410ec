"""`seatrial update`: let the next staging resolve refs, hub commits and package versions anew."""

from contextlib import suppress

from seatrial.cli.options import ConfigFiles, ConfigValues, sources_from
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.report.files import archive, archive_folder


def update(configfile: ConfigFiles = None, config: ConfigValues = None) -> None:
    """Forget the pinned commits and packages. Only runs whose inputs then differ are trained again."""
    plan = load_plan(sources_from(configfile, config))
    if plan.settings.lock:
        raise InputError(
            f"The config pins every input to {plan.settings.lock}. Remove `lock` to update them."
        )
    inputs = Inputs(plan)
    records = [plan.refs.pin_file(ref) for ref in plan.refs.named]
    records += [request.record_file(inputs.results) for request in inputs.requests.values()]
    # A pinned commit that is gone from its repository must not keep its pin from being forgotten.
    with suppress(*[InputError] if plan.refs.release_ref else []):
        records.append(inputs.trainer.record_file)
    pins = [path for path in dict.fromkeys(records) if path.exists()]
    if not pins:
        print("Nothing is pinned yet.")
        return
    folder = archive(inputs.results) or archive_folder(inputs.results)
    for path in pins:
        path.rename(folder / path.name)
    print(f"The old pins and report are in {folder}. The next `stage` or `report` resolves the inputs again.")
