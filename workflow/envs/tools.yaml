# The steps run in Seatrial's own Python. With `--sdm conda`, this adds the one other program that they call.
channels:
  - conda-forge
dependencies:
  - git >=2.30
