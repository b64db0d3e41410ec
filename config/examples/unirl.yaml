# export HF_TOKEN=...   (an account with access to stabilityai/stable-diffusion-3.5-medium)
# snakemake --profile slurm report --configfile config/examples/unirl.yaml
recipe: unirl
release_dir: ~/UniRL
gpus: [8, 16]
slurm:
  partition: gpu
  extra: [--exclusive]

# options: {engine: sglang}
