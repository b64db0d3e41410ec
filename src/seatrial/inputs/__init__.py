"""Putting a run's inputs in the cache, and knowing from the results alone what they are."""
