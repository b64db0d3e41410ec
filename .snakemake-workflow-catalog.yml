usage:
  mandatory-flags:
    desc: Seatrial must be installed beside Snakemake; see README.md. On a cluster, add --profile slurm.
  software-stack-deployment:
    conda: true
  report: true
