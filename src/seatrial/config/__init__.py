"""What users write: the config and the recipes."""
