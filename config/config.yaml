# With no more than this, Seatrial validates its own reference trainer on this machine.
# README.md beside this file lists every key, and examples/ has configs for real releases.
tier: fastrun

# gpus: [8, 16]
# slurm:
#   account: my-account
#   partition: gpu
