# export HF_TOKEN=...   (an account that has accepted the licences of the three models and the dataset)
# snakemake --profile slurm report --configfile config/examples/omnidreams.yaml
recipe: omnidreams
release_dir: ~/omni-dreams
# Each larger shape is tried on one GPU first, and is not submitted if it fails there.
rehearse: true
slurm:
  partition: gpu
  # account: my-account

# gpus: [8, 16, 32]
# options: {cuda: cu130}
