# V-JEPA 2 on EKS, on nodes of 8 GPUs and 192 CPUs with EFA.
# Work under /fsx, on a machine or in a pod that mounts the claim's volume there:
# snakemake --profile kubernetes report --configfile config/examples/vjepa2-kubernetes.yaml
recipe: vjepa2
release_dir: /fsx/vjepa2
cache_dir: /fsx/seatrial/cache
results_dir: /fsx/seatrial/results
checkpoint_dir: /fsx/seatrial/checkpoints
gpus: [8, 64]
# 64 GPUs are tried on one first, and are not asked for if they fail there.
rehearse: true

kubernetes:
  namespace: research
  # Your image with the EFA libraries, tagged by date or commit.
  image: registry.example/vjepa2:2026-01-31
  claims: {fsx-claim: /fsx}
  resources: {vpc.amazonaws.com/efa: 32}
  # The node keeps some of its CPUs for itself, so a request for all 192 would never fit.
  cpus: 180
  memory: 200Gi
  memory_limit: 220Gi
  shm_size: 200Gi
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

site:
  variables:
    FI_PROVIDER: efa
    FI_EFA_SET_CUDA_SYNC_MEMOPS: "0"
    NCCL_SOCKET_IFNAME: ^docker,lo,veth

dataset:
  generate: {clips: 50000, size: 256x256, frames: 32, fps: 4}

options:
  flops_per_sample: 9.9e+12
