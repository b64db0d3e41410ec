cores: all
logger: seatrial
# Tells the workflow which back end to use.
resources:
  local: 1
