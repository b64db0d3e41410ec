# Account, partition, QOS, time and CPUs come from the `slurm` section of the config.
executor: slurm
jobs: 200
keep-going: true
logger: seatrial
scheduler: greedy
# Tells the workflow which back end to use. Previews have no executor to tell it by.
resources:
  slurm: 1
slurm-init-seconds-before-status-checks: 1
seconds-between-status-checks: 1
