"""Finding the lines that show steps and losses: in a known format, or else by a pattern made for them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.reading import recognise_format
from seatrial.logs.lines import split_line
from seatrial.logs.steps import StepReader

_NUMBER = re.compile(r"((?<![A-Za-z\d.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|(?<=[A-Za-z])\d+)")
_LOSS_LABEL = re.compile(r"(?i)loss|nll|obj|cost|err|entropy|xent|mse|(?<![a-z])(?:ce|l)(?![a-z])")
_OTHER_LABEL = re.compile(r"(?i)(?:lr|rate|time|sec\w*|ms|mem\w*|norm|acc\w*|elapsed)\W*$")
_VALIDATION = re.compile(r"(?i)(?<![a-z])(?:val|valid\w*|eval\w*|test)(?![a-z])")
_FEWEST_LINES, _LONGEST_LINE, _MOST_BYTES = 3, 500, 4 << 20


@dataclass(frozen=True)
class StepLines:
    keys: dict[str, str]
    """The recipe's `logs` section; empty if no step line was found."""
    counted: list[tuple[int, int]]
    """For each step line, the bytes of log up to its end, and the iterations so far."""
    with_loss: list[int]
    """The steps that had a loss, in order."""
    losses: int = 0
    """How many lines had a loss."""

    @property
    def iters(self) -> int:
        return self.counted[-1][1] if self.counted else 0

    @property
    def are_drawn_by_time(self) -> bool:
        """A bar is drawn when time has passed, and always at the last step, so its gaps say nothing."""
        return self.keys.get("format") in ("tqdm", "lightning")

    @property
    def spacing(self) -> int:
        """The usual number of steps from one loss to the next."""
        # Its losses have no number, and a quick trainer's bar lags behind them.
        if self.keys.get("format") == "transformers" and self.losses:
            return max(1, self.iters // self.losses)
        gaps = Counter(later - earlier for earlier, later in pairwise(self.with_loss))
        return max(gaps, key=lambda gap: (gaps[gap], gap), default=max([1, *self.with_loss]))

    def iters_at(self, logged: int) -> int:
        return max((iters for end, iters in self.counted if end <= logged + 1), default=0)


def read_step_lines(log: Path, first_losses: Sequence[float]) -> StepLines:
    """Read a test start's log. `first_losses`, from the probe, identify the loss under any name."""
    with log.open("rb") as file:
        found = re.finditer(rb"[^\r\n]+", file.read(_MOST_BYTES))
        lines = [(match.end(), match[0].decode(errors="replace")) for match in found]
    name = recognise_format([log])
    known = _read(lines, {"format": name}) if name else StepLines({}, [], [])
    pattern = make_pattern([split_line(text).text for _, text in lines], first_losses)
    own = _read(lines, {"steps": pattern}) if pattern else known
    if len(own.with_loss) > 2 * len(known.with_loss):
        return own
    return known


def _read(lines: list[tuple[int, str]], keys: dict[str, str]) -> StepLines:
    reader, counted, with_loss = StepReader(LogFormat.model_validate(keys)), [], []
    for end, text in lines:
        if step := reader.feed(text, "out"):
            counted.append((end, reader.iters))
            with_loss += [step.step] if step.loss is not None else []
    return StepLines(keys, counted, sorted(set(with_loss)), len(with_loss))


def make_pattern(lines: Sequence[str], first_losses: Sequence[float]) -> str | None:
    """Return a pattern for the commonest kind of line in which one number counts and another is a loss."""
    kinds: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for line in (line for line in lines if len(line) < _LONGEST_LINE and "%|" not in line):
        parts = _NUMBER.split(line.strip())
        kinds[tuple(" ".join(text.split()) for text in parts[::2])].append(parts[1::2])
    for texts, rows in sorted(kinds.items(), key=lambda kind: -len(kind[1])):
        if len(rows) < _FEWEST_LINES or _VALIDATION.search(texts[0]):
            continue
        columns = list(zip(*rows, strict=True))
        groups, loss = _counters(texts, columns), _loss_column(texts, columns, first_losses)
        if groups and loss is not None:
            return _pattern(texts, groups | {loss: r"(?P<loss>[-+\w.]+)"})
    return None


def _counters(texts: Sequence[str], columns: list[tuple[str, ...]]) -> dict[int, str]:
    """Return the groups, by column, for a count of steps, or for an epoch and a count within it."""
    counts = {
        index: list(map(int, column))
        for index, column in enumerate(columns)
        if all(map(str.isdecimal, column)) and len(set(column)) > 1 and not _is_clock(texts, index)
    }
    rising = [index for index, values in counts.items() if values == sorted(values)]
    # Every rank may print each step. Of two even counters, such as steps and tokens, steps are the smaller.
    repeats = {index: Counter(counts[index]) for index in rising}
    most = max(map(len, repeats.values()), default=0)
    steps = [index for index in rising if len(repeats[index]) == most]
    step = min(steps, key=lambda index: counts[index][-1], default=None)
    if step is None:
        return {}
    for index in (index for index in counts if index not in rising):
        pairs = list(zip(counts[step], counts[index], strict=True))
        if index > step and pairs == sorted(set(pairs)) and "rank" not in texts[index].lower():
            return {step: r"(?P<epoch>\d+)", index: r"(?P<batch>\d+)"}
    return {step: r"(?P<step>\d+)"} if most >= _FEWEST_LINES else {}


def _is_clock(texts: Sequence[str], index: int) -> bool:
    return texts[index] in (":", ",") or tuple(texts[index + 1 : index + 3]) == (":", ":")


def _loss_column(
    texts: Sequence[str], columns: list[tuple[str, ...]], first_losses: Sequence[float]
) -> int | None:
    def likelihood(index: int) -> tuple[bool, ...]:
        values = list(map(float, columns[index]))
        seen = any(math.isclose(a, b, rel_tol=2e-3) for a in first_losses for b in values[:5])
        return seen, bool(_LOSS_LABEL.search(texts[index])), values != sorted(values)

    fractions = [
        index
        for index, column in enumerate(columns)
        if any("." in text for text in column) and len(set(column)) > 1
        if not (_OTHER_LABEL.search(texts[index]) or _VALIDATION.search(texts[index]))
    ]
    return max((index for index in fractions if any(likelihood(index))), key=likelihood, default=None)


def _pattern(texts: Sequence[str], groups: dict[int, str]) -> str:
    parts: list[str] = []
    for index in range(min(groups), max(groups) + 1):
        words = [re.sub(r"([.^$*+?{}\[\]\\|()])", r"\\\1", word) for word in texts[index].split()]
        words = words if parts else words[-2:]  # earlier ones may be a host's name or a date
        parts += [r"\s+".join(words), groups.get(index, r"[-+\w.]+?")]
    return ("^" if not texts[0] and min(groups) == 0 else "") + r"\s*".join(parts).replace(r"\s*\s*", r"\s+")
