"""Which values of a program may depend on which, read from its source.

It errs towards dependence. The order of statements is ignored, and all attributes of one name count as one.
"""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

Key = Hashable
"""A variable, an attribute, the result of a statement's calls, or the fact that a statement is reached."""

SIZES: Key = "sizes"
"""Stands for the sizes of all tensors and batches that the program makes."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_BLOCKS = ("body", "orelse", "finalbody")
# Which device holds a tensor changes none of its values.
_DEVICE_CALLS = ("to", "cuda", "device", "set_device")
_DEVICE_KEYWORDS = ("device", "device_id", "device_ids", "output_device", "map_location")
_SIZED_CALLS = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "arange", "new_empty", "new_zeros", "new_ones"),
    *("pad", "repeat", "repeat_interleave", "expand", "tile", "DataLoader"),
)
_FILLING_METHODS = ("append", "extend", "add", "update", "insert", "setdefault", "copy_", "add_", "fill_")


@dataclass(eq=False)
class Scope:
    """A module or a function."""

    parent: Scope | None
    node: ast.FunctionDef | ast.AsyncFunctionDef | None = None
    names: set[str] = field(default_factory=set)
    statements: list[Statement] = field(default_factory=list)
    returns: list[Statement] = field(default_factory=list)

    def variable(self, name: str) -> Key:
        return (self, name) if name in self.names or not self.parent else self.parent.variable(name)


@dataclass(eq=False)
class Statement:
    node: ast.AST
    scope: Scope
    parent: Statement | None
    """The `if`, loop or other statement in whose block it stands."""
    uses: set[Key] = field(default_factory=set)
    """What it reads itself, without its blocks."""

    @property
    def reached(self) -> Key:
        return self, "reached"

    @property
    def result(self) -> Key:
        return self, "result"

    @property
    def is_check(self) -> bool:
        """Whether it fails on purpose."""
        return isinstance(self.node, (ast.Raise, ast.Assert))


class Returned(NamedTuple):
    """What a function returns to one statement, or one part of that."""

    callee: Scope
    caller: Statement
    part: int | None = None


def attribute(name: str) -> Key:
    return "attribute", name


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def own_parts(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the expressions of a statement, without those of its blocks."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.expr, ast.withitem)):
            yield child


def _values_in(node: ast.AST) -> Iterator[ast.AST]:
    """Walk an expression, without the parts that only choose a device."""
    yield node
    if isinstance(node, ast.Call) and called_name(node) in _DEVICE_CALLS:
        yield from _values_in(node.func)
    elif not (isinstance(node, ast.keyword) and node.arg in _DEVICE_KEYWORDS):
        for child in ast.iter_child_nodes(node):
            yield from _values_in(child)


def _key_of(node: ast.AST, scope: Scope) -> Key | None:
    if isinstance(node, ast.Subscript):
        return _key_of(node.value, scope)
    if isinstance(node, ast.Name):
        return scope.variable(node.id)
    return attribute(node.attr) if isinstance(node, ast.Attribute) else None


def _reads(nodes: Iterable[ast.AST], scope: Scope) -> set[Key]:
    values = (each for node in nodes for each in _values_in(node))
    loaded = (each for each in values if isinstance(getattr(each, "ctx", None), ast.Load))
    return {_key_of(each, scope) for each in loaded} - {None}


def _writes(nodes: Iterable[ast.AST], scope: Scope) -> set[Key]:
    written = set()
    for each in (each for node in nodes for each in ast.walk(node)):
        if isinstance(getattr(each, "ctx", None), ast.Store):
            written.add(_key_of(each, scope))
        elif isinstance(each, ast.Attribute) and each.attr in _FILLING_METHODS:
            written.add(_key_of(each.value, scope))
    return written - {None}


def _blocks_of(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield from (getattr(part, name) for name in _BLOCKS if hasattr(part, name))


def _local_names(function: ast.AST) -> set[str]:
    names, shared = set(), set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, (ast.Global, ast.Nonlocal)):
            shared.update(node.names)
    return names - shared


def _names_called(statement: Statement) -> Iterator[str]:
    """Yield the name of each function that a statement calls, and `.name` for each possible property."""
    for node in (node for part in own_parts(statement.node) for node in ast.walk(part)):
        if isinstance(node, ast.Call):
            yield called_name(node)
        elif isinstance(node, ast.Attribute):
            yield f".{node.attr}"


def _sizes_in(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in (each for part in nodes for each in ast.walk(part)):
        if isinstance(node, ast.Call) and called_name(node) in _SIZED_CALLS:
            yield from node.args
        elif isinstance(node, ast.keyword) and (node.arg or "").endswith(("size", "length")):
            yield node.value


def parameters_given(caller: Statement, callee: Scope, keys: set[Key]) -> set[Key] | None:
    """Return the parameters to which a statement passes any of `keys`, or None if that cannot be told."""
    nodes = (node for part in own_parts(caller.node) for node in ast.walk(part))
    name = callee.node and callee.node.name
    call = next((node for node in nodes if isinstance(node, ast.Call) and called_name(node) == name), None)
    if call is None or callee.node is None or not keys.isdisjoint(_reads([call.func], caller.scope)):
        return None
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return None
    signature = callee.node.args
    names = [each.arg for each in signature.posonlyargs + signature.args if each.arg not in ("self", "cls")]
    passed: list[tuple[str | None, ast.expr]] = [*zip_longest(names[: len(call.args)], call.args)]
    passed += [(each.arg, each.value) for each in call.keywords]
    given = {name for name, value in passed if not keys.isdisjoint(_reads([value], caller.scope))}
    if not given <= {*names, *(each.arg for each in signature.kwonlyargs)}:
        return None
    return {callee.variable(name) for name in given if name}


def _unpacked(statement: Statement) -> list[ast.expr]:
    """Return the targets of `a, b = function()`."""
    node = statement.node
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
        return list(getattr(node.targets[0], "elts", []))
    return []


class Flows:
    """A graph over the files that have been asked about."""

    def __init__(self) -> None:
        self._leads_to: defaultdict[Key, set[Key]] = defaultdict(set)
        self._lines: dict[str, dict[int, Statement]] = {}

    def statement_at(self, file: str, line: int) -> Statement | None:
        """Return the innermost statement on a line, or None if the source cannot be read."""
        if file not in self._lines:
            self._lines[file] = self._read_file(file)
        return self._lines[file].get(line)

    def link(self, caller: Statement, callee: Scope) -> None:
        """Let what a function returns reach a statement that calls it."""
        targets = _unpacked(caller)
        for statement in callee.returns:
            parts = getattr(getattr(statement.node, "value", None), "elts", [])
            if targets and len(parts) == len(targets):
                for number, (target, part) in enumerate(zip(targets, parts)):
                    returned = Returned(callee, caller, number)
                    self._add([*_reads([part], callee), statement.reached, statement.result], [returned])
                    self._add([returned], _writes([target], caller.scope))
            else:
                self._add([*statement.uses, statement.reached], [Returned(callee, caller)])
                self._add([Returned(callee, caller)], [caller.result])

    def spread(self, keys: Iterable[Key], stack: list[Statement]) -> set[Key]:
        """Return all that may depend on these. A function in `stack` returns only to its caller there."""
        running = {statement.scope for statement in stack}

        def is_open(key: Key) -> bool:
            return not isinstance(key, Returned) or key.callee not in running or key.caller in stack

        found, waiting = set(keys), list(keys)
        while waiting:
            new = set(filter(is_open, self._leads_to[waiting.pop()] - found))
            found |= new
            waiting += new
        return found

    def _add(self, causes: Iterable[Key], effects: Iterable[Key]) -> None:
        for cause in causes if effects else ():
            self._leads_to[cause].update(effects)

    def _read_file(self, file: str) -> dict[int, Statement]:
        try:
            tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):
            return {}
        lines: dict[int, Statement] = {}
        functions: defaultdict[str, list[Scope]] = defaultdict(list)
        self._read_block(tree.body, Scope(None), None, lines, functions)
        for statement in set(lines.values()):
            # Calls in other files, and through other names, are linked where a stack shows them.
            for callee in (scope for name in _names_called(statement) for scope in functions.get(name, ())):
                self.link(statement, callee)
        return lines

    def _read_block(
        self,
        block: list[ast.stmt],
        scope: Scope,
        parent: Statement | None,
        lines: dict[int, Statement],
        functions: defaultdict[str, list[Scope]],
    ) -> None:
        for node in block:
            statement = self._read_statement(node, scope, parent)
            # A block on its header's line, as in `if done: break`, depends on that header anyway.
            lines.update(dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), statement))
            if isinstance(node, _FUNCTIONS):
                own = Scope(scope, node, _local_names(node))
                is_property = any("property" in ast.dump(each) for each in node.decorator_list)
                functions[f".{node.name}" if is_property else node.name].append(own)
                self._read_block(node.body, own, None, lines, functions)
            else:
                for inner in _blocks_of(node):
                    self._read_block(inner, scope, statement, lines, functions)

    def _read_statement(self, node: ast.stmt, scope: Scope, parent: Statement | None) -> Statement:
        statement, parts = Statement(node, scope, parent), list(own_parts(node))
        statement.uses = _reads(parts, scope) | {statement.result}
        scope.statements.append(statement)
        self._add([*statement.uses, statement.reached], _writes(parts, scope))
        self._add(_reads(_sizes_in(parts), scope), [SIZES])
        if parent:
            self._add([*parent.uses, parent.reached], [statement.reached])
        earlier_exits = [each.reached for each in scope.returns if isinstance(each.node, ast.Return)]
        self._add(earlier_exits, [statement.reached])
        if isinstance(node, (ast.Break, ast.Continue, ast.Return)):
            self._read_jump(statement)
        if isinstance(node, ast.Return) or any(
            isinstance(part, (ast.Yield, ast.YieldFrom)) for part in parts
        ):
            scope.returns.append(statement)
        return statement

    def _read_jump(self, jump: Statement) -> None:
        """Whether a jump is taken decides how the loops that it leaves go on."""
        around = jump.parent
        while around:
            if isinstance(around.node, _LOOPS):
                self._add([jump.reached], [around.reached])
                if not isinstance(jump.node, ast.Return):
                    return
            around = around.parent
