dataset:
  audit: false
overrides:
  E2:
  - fault=nan
recipe: toy.yaml
release_dir: release
