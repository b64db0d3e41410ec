"""Traces of a few updates: reading them (`reading.py`) and the one comparison of two (`comparison.py`)."""
