# Every rule runs on this machine. Where the runs train is in the `kubernetes` section of the config.
cores: all
keep-going: true
logger: seatrial
scheduler: greedy
# Tells the workflow which back end to use.
resources:
  kubernetes: 1
