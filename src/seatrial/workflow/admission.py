"""Moved to validation/admission.py."""

from seatrial.validation.admission import gpu_hours_by_attempt

__all__ = ["gpu_hours_by_attempt"]
