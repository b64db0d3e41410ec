"""The fixed phrases that a regular expression cannot match without."""

from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any


@lru_cache(maxsize=1024)
def required_phrases(pattern: str) -> frozenset[str]:
    """Lower-case ASCII phrases, one of which is in any text that matches. It may be the empty phrase."""
    return _best(_parser.parse(pattern))


def _best(items: Any) -> frozenset[str]:
    choices, run = [], ""
    for operation, argument in items:
        name = str(operation)
        if name == "LITERAL" and 32 <= argument < 127:
            run += chr(argument).lower()
            continue
        if name == "BRANCH":
            # The parser moves a prefix that all branches share in front of them.
            choices.append(frozenset().union(*(_branch(run, branch) for branch in argument[1])))
        elif name == "SUBPATTERN":
            choices.append(_best(argument[-1]))
        elif name.endswith("_REPEAT") and argument[0] > 0:
            choices.append(_best(argument[2]))
        choices.append(frozenset({run}))
        run = ""
    return max([*choices, frozenset({run})], key=_worth)


def _branch(prefix: str, items: Any) -> frozenset[str]:
    return _best([*((_parser.LITERAL, ord(letter)) for letter in prefix), *items])


def _worth(phrases: frozenset[str]) -> tuple[int, int]:
    """The shortest phrase lets the most lines through."""
    return min(map(len, phrases)), -len(phrases)
