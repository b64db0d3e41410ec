gpus:
- 2
recipe: plain.yaml
release_dir: release
