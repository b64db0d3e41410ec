"""Hydra finds its YAML files through this package."""
