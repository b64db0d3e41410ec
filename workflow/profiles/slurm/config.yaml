# Account, partition, QOS, time and CPUs come from the `slurm` section of the config.
executor: slurm
jobs: 200
# A step that waits for a Slurm job takes one of these threads, though no processor time.
local-cores: 200
keep-going: true
scheduler: greedy
# Tells a dry run, which has an executor of its own, that this is Slurm.
resources:
  slurm: 1
slurm-init-seconds-before-status-checks: 1
seconds-between-status-checks: 1
