"""What the rules call: the state of one Snakemake command, and the steps that its jobs run."""
