"""All checks. Of those that fail a run, the first gives the cause."""

from typing import Any

from seatrial.checks.base import Check
from seatrial.checks.baseline import BaselineCheck
from seatrial.checks.canary import CanaryCheck
from seatrial.checks.checkpoint import CheckpointCheck
from seatrial.checks.data import DataCheck
from seatrial.checks.gradients import GradientsCheck
from seatrial.checks.loss import LossCheck
from seatrial.checks.memory import MemoryCheck
from seatrial.checks.metrics import MetricsCheck
from seatrial.checks.objective import ObjectiveCheck
from seatrial.checks.replicas import ReplicasCheck
from seatrial.checks.resume import ResumeCheck
from seatrial.checks.settings import SettingsCheck
from seatrial.checks.start import StartCheck
from seatrial.checks.twins import TwinsCheck
from seatrial.checks.updates import UpdatesCheck

CHECKS: tuple[type[Check[Any]], ...] = (
    CheckpointCheck,
    UpdatesCheck,
    ReplicasCheck,
    DataCheck,
    SettingsCheck,
    ObjectiveCheck,
    GradientsCheck,
    TwinsCheck,
    ResumeCheck,
    StartCheck,
    LossCheck,
    MemoryCheck,
    MetricsCheck,
    BaselineCheck,
    CanaryCheck,
)
