"""The audit: what is wrong with a dataset, as a record and as a page."""
