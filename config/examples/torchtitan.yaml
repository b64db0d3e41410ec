# One machine with two GPUs. For a cluster, add `slurm` and use `--profile slurm`.
# git clone --branch v0.2.2 https://github.com/pytorch/torchtitan ~/torchtitan
# snakemake --cores all report --configfile config/examples/torchtitan.yaml
recipe: torchtitan
release_dir: ~/torchtitan
gpus: [1, 2]
# There are also hsdp, cp, ep and pp. In v0.2.2, pp rightly fails: its gradients are not divided by the tokens.
experiments: [fsdp, tp]
overrides: [training.local_batch_size=8]

# A real model. Its tokenizer and its data must be on the disk, since jobs are offline.
# options: {config: torchtitan/models/llama3/train_configs/llama3_8b.toml}
# overrides: [model.hf_assets_path=/data/Llama-3.1-8B, training.dataset=c4_test]
