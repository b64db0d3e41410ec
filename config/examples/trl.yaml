# A 135M model learns to add, in a few minutes on one GPU. For a cluster, add `slurm` and use `--profile slurm`.
# snakemake --cores all report --configfile config/examples/trl.yaml
recipe: trl
release_dir: ~/trl
gpus: 1

# options: {model: Qwen/Qwen3-0.6B, dataset: /data/my-prompts, reward: accuracy_reward}
# overrides: [per_device_train_batch_size=16]
