"""`seatrial history`: every validation by commit and date, and the trend of each run."""

import sys
from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.cli.tables import print_table
from seatrial.errors import InputError
from seatrial.report.files import HISTORY_PAGE
from seatrial.report.history import Trend, read_history
from seatrial.report.page import write_history_page
from seatrial.runs.results_folder import holding_results

_LATEST = 5


def history(
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """List the validations with their trends, and write them to history.html in the results folder."""
    results = settings_for_results(configfile, config, profile).results_dir
    found, page = read_history(results), results / HISTORY_PAGE
    for text in found.unreadable:
        print(f"warning: left out: {text}", file=sys.stderr)
    if found.validations:
        try:
            with holding_results(results):
                write_history_page(found, results)
            print(f"Page: {page}", file=sys.stderr)
        except InputError as error:
            print(f"warning: {page} is not written: {error}", file=sys.stderr)
        except OSError as error:
            print(f"warning: {page} cannot be written: {error.strerror}.", file=sys.stderr)
    if json:
        print(found.model_dump_json(indent=1))
    elif not found.validations:
        print(f"{results} holds no report yet.")
    else:
        rows = [
            (each.when, each.commit, each.recipe, each.verdict, each.outcome) for each in found.validations
        ]
        print_table([("Date (UTC)", "Commit", "Recipe", "Verdict", "Runs"), *rows])
        for trend in found.trends:
            _show(trend)


def _show(trend: Trend) -> None:
    print(f"\n{trend.title}")
    rows = []
    for name, series in trend.series.items():
        values = [value for _, value in series]
        latest = [f"{value:.4g}" for value in values[-_LATEST:]]
        if len(values) > _LATEST:
            latest.insert(0, "...")
        since = ""
        if len(values) > 1 and values[0]:
            since = f"{(values[-1] - values[0]) / abs(values[0]):+.1%} since the first"
        rows.append((f"  {name}", "  ".join(latest) or "not measured", since))
    print_table(rows)
