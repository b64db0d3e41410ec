"""What one night has found, and what is remembered of a branch from night to night."""

from typing import Literal

from seatrial.records import Frozen, Record
from seatrial.runs.report import Report

BUILD = "build"
"""Stands in for a run's name where a commit never comes to training."""


class Failure(Frozen):
    """A run that failed, and what a repeat and a bisect have shown."""

    run: str
    cause: str
    summary: str
    since: str
    """The first nightly commit at which it failed in this way."""
    flaky: bool = False
    """Whether the same commit also passed."""
    culprit: str | None = None
    finding: str = ""
    """The culprit in words, or why none is named."""


class Night(Frozen):
    commit: str
    outcome: Literal["PASS", "FAIL", "FLAKY", "NOT_RUN"]
    """FLAKY if every failure was, and NOT_RUN if nothing failed but by the cluster or the budget."""
    failures: list[Failure] = []
    metrics: dict[str, dict[str, float]] = {}
    """By run."""
    lines: list[str] = []
    """For people: the verdict, the failures, and the comparison with the last commit that passed."""
    page: str | None = None
    """The path of the report's page."""


class Branch(Record):
    """The nightly record of one branch."""

    latest: Night | None = None
    key: str | None = None
    """A digest of all that the latest night's result rests on."""
    failures: list[Failure] = []
    """Those that have been looked into, of the runs that have not passed since."""
    passed_at: dict[str, str] = {}
    """By run, the last nightly commit at which it passed."""
    passed: list[Report] = []
    """The reports of the last two commits at which all runs passed, the newer first."""
    unposted: list[Night] = []
    """The nights that the webhook has not taken yet."""
