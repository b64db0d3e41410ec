# One rented machine. For a cluster, add `slurm` and use `--profile slurm`.
# export HF_TOKEN=...   (an account with access to nvidia/Cosmos-Reason2-2B)
# snakemake --cores all report --configfile config/examples/groot.yaml
recipe: groot
release_dir: ~/Isaac-GR00T
gpus: 1

dataset:
  # Without a path, generated episodes of an SO100 arm are used.
  # path: ~/my-lerobot-dataset   (v2.0, v2.1 or v3.0, with meta/modality.json)
  node_local: /dev/shm

# options: {modality_config: /home/me/my_arm_config.py}
# overrides: [global-batch-size=32]
