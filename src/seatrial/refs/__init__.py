"""Releases that are named by a git ref: resolving it, pinning it, and checking it out in the cache."""
