cores: all
# Tells the workflow which back end to use.
resources:
  local: 1
