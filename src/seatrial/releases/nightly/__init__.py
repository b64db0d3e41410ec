"""Validating a branch night after night, and finding the commit that broke it."""
