"""Validate a release of a distributed training codebase."""

__version__ = "0.1.0"
