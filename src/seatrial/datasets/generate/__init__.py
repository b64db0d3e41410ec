"""Generated datasets, for those who have none."""
