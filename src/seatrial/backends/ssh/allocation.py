"""A job's view of its nodes, which its keepers give it."""

from seatrial.backends.gang.allocation import GangAllocation

ALLOCATION = GangAllocation
