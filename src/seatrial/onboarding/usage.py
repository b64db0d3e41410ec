"""What a trainer's source does with each name. It only ranks the settings to try; a test start decides."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_WRAPPERS = {"int", "str", "float", "Path", "min", "max", "abspath", "expanduser"}
_STEPPING = re.compile(r"(?i)backward|step|train|print|log|info|write|save|update")
_SAVING = re.compile(r"(?i)save|dump|checkpoint|ckpt|snapshot")
_LOGGING = re.compile(r"(?i)print|log|info|write|report")
_LOADING = re.compile(r"(?i)^_?load$|^loads$|load_(?:state|checkpoint|ckpt|snapshot)|restore|resume")
_RESUME_WORD = re.compile(r"resume|auto|latest|last")
_MOST_PASSINGS, _MOST_ALIASES = 3, 12
"""In a large codebase a value soon reaches a name such as `x`, and through that all others."""
_MOST_NODES = 100_000
"""Of the syntax trees: about 15,000 lines."""


class Usage:
    """Names are taken without their owners, so `args.steps`, `config["steps"]` and `steps` are one."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.imported: set[str] = set()
        self._passed_to: defaultdict[str, set[str]] = defaultdict(set)
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        nodes: list[ast.AST] = []
        for file in files:
            with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                nodes += ast.walk(ast.parse(file.read_bytes()))
        self.is_large = len(nodes) > _MOST_NODES
        """Then most names have some use somewhere."""
        self.called = {_name(node.func) for node in nodes if isinstance(node, ast.Call)}
        self._parameters = {
            node.name: [each.arg for each in node.args.args if each.arg != "self"]
            for node in nodes
            if isinstance(node, ast.FunctionDef)
        }
        for node in nodes:
            self._note_passing(node)
            self._note_use(node)

    def aliases(self, name: str) -> set[str]:
        """Return a name with those of the variables, parameters and keys that its value is passed to."""
        found = {name.rpartition(".")[2]}
        for _ in range(_MOST_PASSINGS):
            further = found | {alias for each in found for alias in self._passed_to[each]}
            if len(further) > _MOST_ALIASES:
                break
            found = further
        return found

    def uses(self, name: str) -> set[str]:
        """Return any of `bound`, `counter`, `period`, `saving`, `logging`, `loading`, and `is WORD`."""
        found = {use for alias in self.aliases(name) for use in self._uses[alias] - {"counter"}}
        return found | self._uses[name] & {"counter"}

    def mentions(self, name: str) -> bool:
        return len(self.aliases(name)) > 1 or bool(self.uses(name))

    def _note_passing(self, node: ast.AST) -> None:
        pairs: list[tuple[str | None, ast.AST]] = []
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs += zip(map(_name, targets), values, strict=False)
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                pairs = [(_name(target), value)]
            case ast.Dict(keys, values):
                pairs += zip(map(_text, keys), values, strict=True)
            case ast.Call(function, arguments, keywords):
                pairs += zip(self._parameters.get(_name(function) or "", []), arguments, strict=False)
                pairs += [(each.arg, each.value) for each in keywords]
            case ast.Import(names):
                self.imported |= {each.name.partition(".")[0] for each in names}
            case ast.ImportFrom(str(module), _, 0):
                self.imported.add(module.partition(".")[0])
        for alias, source in pairs:
            for name in _passed(source) if alias else ():
                self._passed_to[name].add(str(alias))

    def _note_use(self, node: ast.AST) -> None:
        match node:
            case ast.For(target, ast.Call() as over, body):
                self._add(_names(target), "counter")
                if _calls(body, _STEPPING):
                    calls = [each for each in ast.walk(over) if isinstance(each, ast.Call)]
                    ranges = [each for each in calls if _name(each.func) in ("range", "trange", "islice")]
                    self._add((name for each in ranges for name in _names(*each.args[:3][-2:])), "bound")
            case ast.AugAssign(target, ast.Add()):
                self._add([_name(target)], "counter")
            case ast.While(test, body) if _calls(body, _STEPPING):
                self._add(_names(test), "bound")
            case ast.If(test, body):
                self._note_condition(test, body)
            case ast.Call(function, arguments) if _LOADING.search(_name(function) or ""):
                self._add(_names(*arguments), "loading")

    def _note_condition(self, test: ast.expr, body: list[ast.stmt]) -> None:
        leaves = any(isinstance(each, ast.Break | ast.Return) for each in body)
        for node in ast.walk(test):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
                use = "saving" if _calls(body, _SAVING) else "logging" if _calls(body, _LOGGING) else "period"
                self._add(_names(node.right), use)
            elif isinstance(node, ast.Compare):
                word = _text(node.comparators[0]) or ""
                self._add(_names(node) if leaves and not word else [], "bound")
                self._add(_names(node.left) if _RESUME_WORD.fullmatch(word) else [], f"is {word}")
        if _calls(body, _LOADING):
            self._add(_names(test), "loading")

    def _add(self, names: Iterable[str | None], use: str) -> None:
        for name in filter(None, names):
            self._uses[name].add(use)


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(owner, ast.Constant(int(index))) if _name(owner) == "argv":
            return f"argv[{index}]"
        case ast.Subscript(_, key):
            return _text(key)
        case ast.Call(function, [key, *_]) if _name(function) in ("get", "getenv"):
            return _text(key)
    return None


def _names(*nodes: ast.AST) -> Iterator[str]:
    return filter(None, (_name(each) for node in nodes for each in ast.walk(node)))


def _passed(node: ast.AST) -> Iterator[str]:
    """Yield the names whose value an expression hands on more or less unchanged."""
    if name := _name(node):
        yield name
    elif isinstance(node, ast.Call) and _name(node.func) in _WRAPPERS:
        yield from (name for each in node.args for name in _passed(each))
    elif isinstance(node, ast.BoolOp | ast.IfExp):
        parts = node.values if isinstance(node, ast.BoolOp) else [node.body, node.orelse]
        yield from (name for each in parts for name in _passed(each))


def _calls(body: list[ast.stmt], pattern: re.Pattern[str]) -> bool:
    calls = (each for statement in body for each in ast.walk(statement) if isinstance(each, ast.Call))
    return any(pattern.search(_name(each.func) or "") for each in calls)
