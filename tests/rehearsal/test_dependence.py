"""Following a faked answer through a program's source, to the statement that failed."""

import textwrap

import pytest

from seatrial.probe.rehearsal.dependence import Dependence, Source
from seatrial.probe.rehearsal.stacks import Place

DEPENDS = {
    "assignments": "a = ask()  # ask\nb = a + 1\ncheck(b)  # fail",
    "a condition": "a = ask()  # ask\nif a:\n    check()  # fail",
    "an early break": "for _ in steps:\n    check()  # fail\n    if ask():  # ask\n        break",
    "an early return": "def f():\n    if ask():  # ask\n        return\n    check()  # fail",
    "a filled list": "a = ask()  # ask\nseen.append(a)\ncheck(seen)  # fail",
    "an attribute that a method reads": """
        def note(self):
            self.total = ask()  # ask
        def is_whole(self):
            return self.total == 8
        assert thing.is_whole()  # fail""",
    "its part of a returned tuple": """
        def f():
            a = ask()  # ask
            return a, 1
        a, b = f()  # ask
        check(a)  # fail""",
    "an argument": """
        def f(a, b):
            check(a)  # fail
        x = ask()  # ask
        f(x, 1)  # fail""",
}
IS_FREE = {
    "another variable": "a = ask()  # ask\nb = 1\ncheck(b)  # fail",
    "a variable of that name in another function": """
        def f():
            a = ask()  # ask
        def g(a):
            check(a)  # fail""",
    "a device": "a = ask()  # ask\nb = zeros(3, device=a).to(a)\ncheck(b)  # fail",
    "the other part of a returned tuple": DEPENDS["its part of a returned tuple"].replace(
        "check(a)", "check(b)"
    ),
    "another argument": DEPENDS["an argument"].replace("check(a)", "check(b)"),
}


def depends(program, folder):
    """The lines that end in `# ask` and `# fail` make the two stacks, innermost first."""
    file, lines = folder / "program.py", textwrap.dedent(program).splitlines()
    file.write_text("\n".join(lines))

    def stack(mark):
        return tuple(
            Place(str(file), number, "") for number, line in enumerate(lines, 1) if line.endswith(mark)
        )

    site = Dependence({0: Source(stack("# ask"))}).error_site(stack("# fail"), on_purpose=False)
    return bool(site.decided_by or site.given)


@pytest.mark.parametrize("way", DEPENDS)
def test_an_answer_reaches_a_failure_through(way, tmp_path):
    assert depends(DEPENDS[way], tmp_path)


@pytest.mark.parametrize("way", IS_FREE)
def test_an_answer_does_not_reach_a_failure_through(way, tmp_path):
    assert not depends(IS_FREE[way], tmp_path)


def test_without_source_all_depends_on_the_answer(tmp_path):
    asked, failed = (Place(str(tmp_path / "gone.py"), line, "") for line in (1, 2))
    assert Dependence({0: Source((asked,))}).error_site((failed,), on_purpose=False).decided_by == [0]
