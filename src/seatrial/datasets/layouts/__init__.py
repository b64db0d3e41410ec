"""The ways in which a dataset is laid out. base.py is their interface, and registry.py lists them."""
