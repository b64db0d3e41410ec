"""junit.xml, with a case for each run and each check. It fits the schemas of both Ant and Jenkins."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from seatrial.report.block import block, by_shape
from seatrial.report.checks import WORDS
from seatrial.report.tables import diagnosis
from seatrial.report.text import one_line, printable
from seatrial.runs.report import Report, RunResult

# NOT_RUN is an error and not a skip: CI servers show a build with skips as green.
_TAGS = {"FAIL": "failure", "NOT_RUN": "error"}
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_text(report: Report) -> str:
    """Return a suite of runs for each shape, and after them a suite of checks for each shape that has any."""
    root, shapes = Element("testsuites"), by_shape(report)
    for gpus, runs in shapes.items():
        cases = [_run_case(report, run) for run in runs]
        _add_suite(root, f"{gpus}gpu", report, runs, cases, block(report, runs))
    for gpus, runs in shapes.items():
        if cases := [case for run in runs for case in _check_cases(report, run)]:
            details = [f"{r.name} {c.name}, {WORDS[c.shown]}: {c.detail}" for r in runs for c in r.checks]
            _add_suite(root, f"{gpus}gpu-checks", report, runs, cases, "\n".join(map(one_line, details)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def _element(tag: str, text: str = "", /, **attributes: object) -> Element:
    element = Element(tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = printable(text)
    return element


def _run_case(report: Report, run: RunResult) -> Element:
    group = f"{report.recipe}.{run.gpus}gpu"
    case = _element("testcase", name=run.name, classname=group, time=f"{run.elapsed_seconds:.3f}")
    if tag := _TAGS.get(run.verdict):
        lines = [f"{label}: {text}" for label, text in diagnosis(run).items()] + run.evidence
        case.append(_element(tag, "\n".join(lines), type=run.cause or run.verdict, message=run.summary))
    return case


def _check_cases(report: Report, run: RunResult) -> list[Element]:
    cases, group = [], f"{report.recipe}.{run.gpus}gpu-checks"
    for check in run.checks:
        cases.append(_element("testcase", name=f"{run.name} {check.name}", classname=group, time="0.000"))
        if check.status == "fail":
            cases[-1].append(_element("failure", check.detail, type=check.name, message=check.detail))
        elif check.status == "not_measured":
            cases[-1].append(_element("skipped", check.detail if check.applies else f"n/a: {check.detail}"))
    return cases


def _add_suite(
    root: Element, name: str, report: Report, runs: list[RunResult], cases: list[Element], output: str
) -> None:
    suite = _element(
        "testsuite",
        id=len(root),
        package=report.recipe,
        name=name,
        # The schema has no room for a zone; this is UTC.
        timestamp=report.created_at[:19],
        hostname="localhost",
        tests=len(cases),
        **{total: sum(case.find(tag) is not None for case in cases) for total, tag in _COUNTED.items()},
        time=f"{sum(float(case.attrib['time']) for case in cases):.3f}",
    )
    grade = str(report.release_grade).lower()
    facts = {"sha": report.sha_tested, "tier": report.tier, "device": runs[0].device, "release_grade": grade}
    properties = _element("properties")
    properties.extend(_element("property", name=key, value=value) for key, value in facts.items())
    suite.extend([properties, *cases, _element("system-out", output), _element("system-err")])
    root.append(suite)
