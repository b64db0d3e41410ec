# ACT on generated episodes, in a few minutes on one GPU. For a cluster, add `slurm` and use `--profile slurm`.
# snakemake --cores all report --configfile config/examples/lerobot.yaml
recipe: lerobot
release_dir: ~/lerobot
experiments: [act]
gpus: 1

# dataset: ~/my-lerobot-dataset   (v2.0, v2.1 or v3.0)
# overrides: [batch_size=32]
