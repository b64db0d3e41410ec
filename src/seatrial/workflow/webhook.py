"""Posting a report's verdict to a chat's webhook. The address is a secret, so no message or file holds it."""

import html
import os
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests

from seatrial.files import value_digest
from seatrial.records import Record
from seatrial.report.block import grade, metrics_line
from seatrial.report.checks import verdict_line
from seatrial.report.tables import tally
from seatrial.report.text import one_line, shortened
from seatrial.runs.report import Report, RunResult

LINK_VARIABLE = "SEATRIAL_REPORT_URL"
TIMEOUT_SECONDS = 10
# Slack advises at most 4,000 characters.
_MOST_FAILURES, _LONGEST_LINE = 8, 280


class Posted(Record):
    key: str
    """A digest of the report and the address, so that `report` and then `gate` post only once."""


def post_verdict(results: Path, address: str) -> str | None:
    """Post the verdict unless it has been posted there already. Return a line that says how that went."""
    report, record = Report.load(results / "report.json"), results / "webhook.json"
    message = payload(report, os.environ.get(LINK_VARIABLE))
    posted = Posted(key=value_digest([address, message]))
    if Posted.cached(record) == posted:
        return None
    if problem := post(address, message):
        return f"warning: the verdict was not posted: {problem}. The next command tries again."
    with suppress(OSError):
        posted.save(record)
    return "webhook: the verdict is posted"


def payload(report: Report, link: str | None) -> dict[str, Any]:
    """Return the message: `text` for a chat to show, and the same facts as fields for a program."""
    failed = [run for run in report.runs if run.verdict == "FAIL"]
    lines = [
        f"Seatrial: {verdict_line(report)}",
        f"{report.recipe} at {report.sha_tested}",
        f"{tally(report)} {grade(report)}",
        *(f"{run.name}: {run.cause}: {run.summary}" for run in failed[:_MOST_FAILURES]),
    ]
    if len(failed) > _MOST_FAILURES:
        lines.append(f"{len(failed) - _MOST_FAILURES} more failed.")
    measured = [f"{run.name}: {metrics_line(run)}" for run in report.runs if run.metrics]
    lines += measured[: max(_MOST_FAILURES - len(failed), 0)]
    facts = {"verdict", "release_grade", "recipe", "sha", "created_at"}
    return {
        **chat_message(lines, link),
        **report.model_dump(include=facts),
        "runs": list(map(_run, report.runs)),
    }


def _run(run: RunResult) -> dict[str, Any]:
    fields = {"name": run.name, "verdict": run.verdict, "cause": run.cause}
    return {**fields, "metrics": run.metrics} if run.metrics else fields


def chat_message(lines: list[str], link: str | None) -> dict[str, Any]:
    """Return the fields that a chat shows."""
    # Escaped and with no markup, a log's text can neither mention anyone nor disguise a link.
    lines = [shortened(html.escape(one_line(line), quote=False), _LONGEST_LINE) for line in lines]
    text = "\n".join([*lines, html.escape(link, quote=False)] if link else lines)
    return {"text": text, "mrkdwn": False, "unfurl_links": False}


def post(address: str, message: dict[str, Any]) -> str | None:
    """Return what went wrong. The client's own words are left out, since they hold the address."""
    try:
        # A redirect would be followed without the message, and so look like success.
        with requests.post(
            address, json=message, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as answer:
            status = answer.status_code
    except requests.Timeout:
        return f"the webhook gave no answer in {TIMEOUT_SECONDS} s"
    except ValueError:
        return "SEATRIAL_WEBHOOK_URL is not an http or https address"
    except OSError as error:
        return f"the webhook cannot be reached ({type(error).__name__})"
    return None if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES else f"the webhook answered {status}"
