"""junit.xml: a suite for each shape and a case for each run, within both Ant's schema and Jenkins's."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from seatrial.report.block import block, by_shape
from seatrial.report.tables import diagnosis
from seatrial.report.text import printable
from seatrial.runs.report import Report, RunResult

# NOT_RUN is an error and not a skip: CI servers show a build with skips as green.
_TAGS = {"FAIL": "failure", "NOT_RUN": "error"}


def junit_text(report: Report) -> str:
    root = Element("testsuites")
    for number, runs in enumerate(by_shape(report).values()):
        _add_suite(root, number, report, runs)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def _add(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    element = ElementTree.SubElement(parent, tag, {k: printable(str(v)) for k, v in attributes.items()})
    element.text = printable(text)
    return element


def _add_suite(root: Element, number: int, report: Report, runs: list[RunResult]) -> None:
    name = f"{runs[0].gpus}gpu"
    suite = _add(
        root,
        "testsuite",
        id=number,
        package=report.recipe,
        name=name,
        # The schema has no room for a zone; this is UTC.
        timestamp=report.created_at[:19],
        hostname="localhost",
        tests=len(runs),
        failures=sum(run.verdict == "FAIL" for run in runs),
        errors=sum(run.verdict == "NOT_RUN" for run in runs),
        skipped=0,
        time=f"{sum(run.elapsed_seconds for run in runs):.3f}",
    )
    properties = _add(suite, "properties")
    grade = str(report.release_grade).lower()
    facts = {"sha": report.sha_tested, "tier": report.tier, "device": runs[0].device, "release_grade": grade}
    for key, value in facts.items():
        _add(properties, "property", name=key, value=value)
    for run in runs:
        seconds = f"{run.elapsed_seconds:.3f}"
        case = _add(suite, "testcase", name=run.name, classname=f"{report.recipe}.{name}", time=seconds)
        if tag := _TAGS.get(run.verdict):
            lines = [f"{label}: {text}" for label, text in diagnosis(run).items()] + run.evidence
            _add(case, tag, "\n".join(lines), type=run.cause or run.verdict, message=run.summary)
    _add(suite, "system-out", block(report, runs))
    _add(suite, "system-err")
