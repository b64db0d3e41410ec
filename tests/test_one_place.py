"""Some things are done in one place only, so that what that place guarantees holds everywhere."""

import ast
import re

from tests.support.project import ROOT

PACKAGE = ROOT / "src/seatrial"
# These run in the trainer's own Python, where Seatrial cannot be imported. They only add files of their own.
STANDALONE = ("probe/", "job/node/inside.py", "job/node/all_reduce.py")

METHODS = {"unlink", "rmdir", "rename", "write_text", "write_bytes"}
FUNCTIONS = re.compile(r"shutil\.(rmtree|move|copy\w*(?<!fileobj))|os\.(remove\w*|replace|truncate|renames)")


def sources():
    for path in sorted(PACKAGE.rglob("*.py")):
        yield str(path.relative_to(PACKAGE)), ast.parse(path.read_text())


def can_destroy(call):
    """Tell whether a call can delete, move or overwrite a file."""
    function = ast.unparse(call.func)
    name = function.rpartition(".")[2]
    if name == "replace" and "." in function and len(call.args) == 1 and not call.keywords:
        return True  # a text's `replace` takes two arguments
    if function in ("open", "io.open") or (name == "open" and not function.startswith(("os.", "av."))):
        words = [*call.args, *(each.value for each in call.keywords if each.arg == "mode")]
        modes = [word.value for word in words if isinstance(word, ast.Constant)]
        return any(re.fullmatch(r"[wa][bt+]*|r[bt]?\+b?", str(mode)) for mode in modes)
    if function == "os.open":
        return "O_TRUNC" in ast.unparse(call)
    return ("." in function and name in METHODS) or bool(FUNCTIONS.fullmatch(function))


def calls(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def test_the_search_knows_a_destroying_call_from_a_harmless_one():
    destroying = "a.unlink(); shutil.rmtree(a); a.replace(b); a.open('wb'); open(a, mode='a'); os.remove(a)"
    harmless = "text.replace(a, b); a.open('rb'); a.open('x'); owned.remove(a); replace(state, reason=b)"
    assert [can_destroy(call) for call in calls(ast.parse(destroying))] == [True] * 6
    assert [can_destroy(call) for call in calls(ast.parse(harmless))] == [False] * 5


def test_only_owned_deletes_moves_or_overwrites():
    found = [
        f"{name}:{call.lineno}: {ast.unparse(call)}"
        for name, tree in sources()
        if name != "owned.py" and not name.startswith(STANDALONE)
        for call in calls(tree)
        if can_destroy(call)
    ]
    assert not found, "\n".join(["Use seatrial.owned in place of:", *found])


def test_only_one_module_starts_git():
    def starts_git(node):
        return isinstance(node, ast.List | ast.Tuple) and node.elts and ast.unparse(node.elts[0]) == "'git'"

    assert [name for name, tree in sources() if any(map(starts_git, ast.walk(tree)))] == ["refs/git.py"]
