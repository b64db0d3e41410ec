"""Validate a release of a distributed training codebase."""
