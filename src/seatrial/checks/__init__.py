"""Checks: judgements on a run that need other runs, or files beyond its logs."""
