"""`seatrial update`: let the next staging resolve refs, hub commits and package versions anew."""

from pathlib import Path

from seatrial import owned
from seatrial.cli.options import ConfigFiles, ConfigValues, sources_from
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, load_plan
from seatrial.report.files import archive, archive_folder
from seatrial.runs.results_folder import holding_results


def update(configfile: ConfigFiles = None, config: ConfigValues = None) -> None:
    """Forget the pinned commits and packages. Only runs whose inputs then differ are trained again."""
    plan = load_plan(sources_from(configfile, config))
    if plan.settings.lock:
        raise InputError(
            f"The config pins every input to {plan.settings.lock}. Remove `lock` to update them."
        )
    results = plan.settings.results_dir
    with holding_results(results):
        pins = [path for path in dict.fromkeys(_pin_files(plan)) if path.exists()]
        if not pins:
            print("Nothing is pinned yet.")
            return
        folder = archive(results) or archive_folder(results)
        for path in pins:
            owned.move(path, folder / path.name)
    print(f"The old pins and report are in {folder}. The next `stage` or `report` resolves the inputs again.")


def _pin_files(plan: Plan) -> list[Path]:
    inputs = Inputs(plan)
    files = [plan.refs.pin_file(ref) for ref in plan.refs.named]
    files += [request.record_file(inputs.results) for request in inputs.requests.values()]
    try:
        inputs.store()  # which gives an earlier Seatrial's pin today's name
        files.append(inputs.trainer.record_file)
    except InputError:
        # A pinned commit that is gone from its repository must not keep its pin from being forgotten.
        if not plan.refs.release_ref:
            raise
    return files
