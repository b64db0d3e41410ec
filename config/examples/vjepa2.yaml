# snakemake --profile slurm report --configfile config/examples/vjepa2.yaml
recipe: vjepa2
release_dir: ~/vjepa2
gpus: [8, 64]
# 64 GPUs are tried on one first, and are not asked for if they fail there.
rehearse: true
slurm:
  partition: gpu

dataset:
  # With fewer clips the loaders restart often, and the step time is inflated.
  generate: {clips: 50000, size: 256x256, frames: 32, fps: 4}
  # Or your own list of `path label` lines, such as Something-Something v2's:
  # path: /data/ssv2/train.csv

options:
  # For MFU. It holds for the default config alone; docs/recipes.md says how it was counted.
  flops_per_sample: 9.9e+12
  # V-JEPA 2.1, without the line above:
  # config: configs/train_2_1/vitl16/pretrain-256px-16f.yaml

# AWS with EFA, in a container:
# site:
#   container: {image: /fsx/vjepa2.sqsh, python: /usr/bin/python3}
#   variables:
#     FI_PROVIDER: efa
#     FI_EFA_SET_CUDA_SYNC_MEMOPS: "0"
#     NCCL_SOCKET_IFNAME: ^docker,lo,veth
