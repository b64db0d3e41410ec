"""What is stored about runs: specs, attempts, endings, verdicts and the report."""
