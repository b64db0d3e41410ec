"""Whether a faked answer may have led the trainer to a place, or to the values that it uses there."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .flows import SIZES, Flows, Key, Statement, attribute, called_name, own_parts, parameters_given
from .schema import Site
from .stacks import Holders, Stack

_SIZE_ATTRIBUTES = ("shape", "ndim", "dtype", "device")
_SIZE_CALLS = ("len", "size", "dim", "numel", "isinstance")


@dataclass(frozen=True)
class Source:
    """A site at which the trainer got a faked answer."""

    stack: Stack
    holders: list[Holders] = field(default_factory=list)
    """For each place of the stack, if the answer was written into tensors or a list."""
    is_read_by_torch: bool = False
    """Whether torch itself may act on the answer, and so decide what else the statement does."""
    names_the_machine: bool = False
    """A host name or a local rank goes into nearly all, so it counts only where it is tested or sent."""


class Dependence:
    """`sources` are by the number of their site."""

    def __init__(self, sources: Mapping[int, Source]) -> None:
        self._sources, self._flows = sources, Flows()
        self._seeds = [self._seeds_of(source) for source in sources.values()]

    def sites(self, stacks: Sequence[Stack]) -> list[Site]:
        """Describe places at which the trainer called torch.distributed or a loader."""
        if not self._sources:
            return [Site(_shown(stack)) for stack in stacks]
        statements = [self._statements(stack) for stack in stacks]
        reach = self._reach()
        return [self._site(stack, each, reach, tests=True) for stack, each in zip(stacks, statements)]

    def error_site(self, stack: Stack, on_purpose: bool) -> Site:
        """Describe the place of an exception. With `on_purpose`, it is that of a failed check."""
        statements = self._statements(stack) if self._sources else []
        return self._site(stack, statements, self._reach(), tests=on_purpose)

    def sizing(self) -> list[int]:
        """Return the sources whose answer may decide how large a tensor or a batch is."""
        return [number for number, keys in self._reach().items() if keys is None or SIZES in keys]

    def statement_at(self, stack: Stack) -> Statement | None:
        return self._flows.statement_at(stack[0].file, stack[0].line) if stack else None

    def _statements(self, stack: Stack) -> list[Statement | None]:
        return [self._flows.statement_at(place.file, place.line) for place in stack]

    def _seeds_of(self, source: Source) -> set[Key] | None:
        """Return what holds the answer at first, or None if a part of the stack has no source."""
        statements = [each for each in self._statements(source.stack) if each]
        if not statements or len(statements) < len(source.stack):
            return None
        for callee, caller in zip(statements, statements[1:]):
            self._flows.link(caller, callee.scope)
        seeds = (
            {statements[0].result, statements[0].reached}
            if source.is_read_by_torch
            else {statements[0].result}
        )
        for statement, holders in zip(statements, source.holders):
            seeds.update(map(statement.scope.variable, holders.variables), map(attribute, holders.attributes))
        return seeds

    def _reach(self) -> dict[int, set[Key] | None]:
        return {
            number: seeds and self._flows.spread(seeds, list(filter(None, self._statements(source.stack))))
            for (number, source), seeds in zip(self._sources.items(), self._seeds)
        }

    def _site(
        self, stack: Stack, statements: list[Statement | None], reach: dict[int, set[Key] | None], tests: bool
    ) -> Site:
        known = [each for each in statements if each]
        if not known or len(known) < len(statements):
            return Site(_shown(stack), decided_by=list(reach))
        innermost, site = known[0], Site(_shown(stack))
        tested = innermost.parent.uses if innermost.parent else set()
        for number, keys in reach.items():
            is_local = self._sources[number].names_the_machine
            if is_local and not tests:
                continue
            if keys is not None and not is_local:
                keys = self._passed_down(keys, known)
            if keys is None or not keys.isdisjoint(tested if is_local else {innermost.reached}):
                site.decided_by.append(number)
            elif not keys.isdisjoint(innermost.uses):
                site.given.append(number)
        return site

    def _passed_down(self, keys: set[Key], stack: list[Statement]) -> set[Key] | None:
        """Add what the callers' arguments carry down a stack. None means that they may decide anything."""
        for caller, callee in zip(stack[:0:-1], stack[-2::-1]):
            if caller.reached in keys:
                return None
            if not keys.isdisjoint(caller.uses - {caller.result}):
                parameters = parameters_given(caller, callee.scope, keys)
                if parameters is None:
                    return None
                keys = keys | self._flows.spread(parameters, stack)
        return keys


def _shown(stack: Stack) -> str:
    return str(stack[0]) if stack else "the backward pass"


def tested_values(check: Statement, variables: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the values that a check tests, and those from which its function computed them."""
    tester = check if isinstance(check.node, ast.Assert) or not check.parent else check.parent
    waiting, seen = list(own_parts(tester.node))[:1], set()
    while waiting:
        for path in _paths_in(waiting.pop()):
            value = variables.get(path[0])
            for name in path[1:]:
                value = getattr(value, "__dict__", {}).get(name, value)
            yield from value.values() if isinstance(value, dict) else [value]
            if path[0] not in seen:
                seen.add(path[0])
                waiting += _assignments(check, path[0])


def _assignments(check: Statement, name: str) -> Iterator[ast.AST]:
    for statement in check.scope.statements:
        if isinstance(statement.node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            *targets, value = own_parts(statement.node)
            if any(getattr(each, "id", None) == name for target in targets for each in ast.walk(target)):
                yield value


def _paths_in(node: ast.AST) -> Iterator[list[str]]:
    """Yield each `a.b.c` in an expression, unless only its size or type is asked for."""
    if isinstance(node, ast.Call) and called_name(node) in _SIZE_CALLS:
        return
    path: list[str] = []
    while isinstance(node, ast.Attribute):
        path, node = [node.attr, *path], node.value
    if not set(path).isdisjoint(_SIZE_ATTRIBUTES):
        return
    if isinstance(node, ast.Name):
        yield [node.id, *path]
    for child in ast.iter_child_nodes(node):
        yield from _paths_in(child)
