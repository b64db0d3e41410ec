# UniRL over ssh, from a head node. Work in a folder that all hosts mount at the same path.
# export HF_TOKEN=...   (an account with access to stabilityai/stable-diffusion-3.5-medium)
# snakemake --profile ssh report --configfile config/examples/unirl-ssh.yaml
recipe: unirl
release_dir: /shared/UniRL
gpus: [8, 16]
ssh:
  # Without this line, the hosts are those of NODE_IP_LIST.
  hosts: 192.0.2.11:8,192.0.2.12:8
