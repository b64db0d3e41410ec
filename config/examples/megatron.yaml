# git clone --branch core_v0.16.1 https://github.com/NVIDIA/Megatron-LM ~/Megatron-LM
# snakemake --cores all report --configfile config/examples/megatron.yaml
recipe: megatron
release_dir: ~/Megatron-LM
gpus: [1, 2]
# Megatron's experts, `ep`, need Transformer Engine.
experiments: [dp, tp, pp]

# With NVIDIA's PyTorch container, which has it:
# site:
#   container: {image: /images/pytorch.sqsh, python: /usr/bin/python}
# options: {layers: transformer_engine}
# overrides: [use-distributed-optimizer, num-layers=24, hidden-size=2048, num-attention-heads=16]
