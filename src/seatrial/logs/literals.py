"""The fixed phrases that a regular expression cannot match without."""

import re
from collections import deque
from functools import lru_cache

Phrases = frozenset[str]

_ANY: Phrases = frozenset({""})
_TOKEN = re.compile(
    r"""
      \[\^?\]?(?:\\.|[^\]\\])*\]                         # a set
    | \(\?(?:P=\w+|\#[^)]*|[a-zA-Z]+)\)                  # a back reference, a comment or flags
    | \((?:\?(?:P<\w+>|[a-zA-Z-]*:|<?[=!]|>|\(\w+\)))?   # the start of a group
    | (?:[*+?]|\{(?:\d+|\d*,\d*)\})[?+]?                 # a repeat
    | \\(?:x..|u.{4}|U.{8}|N\{[^}]*\}|\d{1,3}|.)         # an escape
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_REPEAT = re.compile(r"[*+?]|\{(?:\d+|\d*,\d*)\}")
_OPTIONAL = re.compile(r"[*?]|\{0*[,}]")
_MATCHES_NO_TEXT = re.compile(r"\(\?(?:<?[=!]|\()")
_VERBOSE = re.compile(r"\(\?[a-zA-Z]*x")


@lru_cache(maxsize=1024)
def required_phrases(pattern: str) -> Phrases:
    """Return lower-case ASCII phrases, one of which is in any text that matches. One may be empty."""
    return _ANY if _VERBOSE.search(pattern) else _group(deque(_TOKEN.findall(pattern)), "")


def _group(tokens: deque[str], before: str) -> Phrases:
    """Consume a group's branches and its closing bracket. `before` is the fixed text that leads into it."""
    phrases = _branch(tokens, before)
    while tokens and tokens.popleft() == "|":
        phrases |= _branch(tokens, before)
    return phrases


def _branch(tokens: deque[str], run: str) -> Phrases:
    """Consume one branch, and return the most selective of the sets of phrases that it requires.

    `run` is the fixed text up to the present token. Each such run is a choice, and so is each required group.
    """
    choices = []
    while tokens and tokens[0] not in ("|", ")"):
        token = tokens.popleft()
        opens = token == "(" or (token[0] == "(" and (token[-1] != ")" or token.startswith("(?(")))
        inner = _group(tokens, run) if opens else _ANY
        repeat = tokens.popleft() if tokens and _REPEAT.match(tokens[0]) else ""
        letter = "" if opens or _OPTIONAL.match(repeat) else _letter(token)
        run += letter
        if not (_OPTIONAL.match(repeat) or _MATCHES_NO_TEXT.match(token)):
            choices.append(inner)
        if repeat or not letter:
            choices.append(frozenset({run}))
            run = ""
    # The shortest phrase of a choice lets the most lines through.
    return max([*choices, frozenset({run})], key=lambda phrases: (min(map(len, phrases)), -len(phrases)))


def _letter(token: str) -> str:
    """Return the printable ASCII character that a token stands for, or nothing."""
    literal = re.fullmatch(r"\\([^\w])|([^.^$])", token, re.ASCII)
    letter = (literal[1] or literal[2]) if literal else ""
    return letter.lower() if letter.isascii() and letter.isprintable() else ""
