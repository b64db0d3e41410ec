"""The report: every planned run, its verdict and its evidence, in each format."""
