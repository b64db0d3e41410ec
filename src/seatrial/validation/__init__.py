"""The state and verdict of every run of a plan."""
