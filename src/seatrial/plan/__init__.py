"""From a config and a recipe to the runs, their commands and their identities."""
