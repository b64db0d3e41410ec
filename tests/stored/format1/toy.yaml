name: toy
cpu: true
gpus_per_node: 2
environment:
  requirements: [requirements.txt]
assets:
  weights: {repo: toy/weights, files: ["*.bin"]}
dataset:
  layout: camera_tree
  source:
    generate: {clips: 4, size: 64x64, frames: 4}
experiments:
  E1: {floor: 3}
  E2: {floor: 4}
launch:
  kind: per_gpu
  launcher: [bash, "{{ rank_wrapper }}"]
  command: [bash, -c, 'exec python "$TOY_TRAINER" "$@"', train]
  overrides:
    - experiment={{ experiment }}
    - out={{ output_dir | hydra }}
    - data={{ data_root | hydra }}
    - steps={{ stop_step or 100000 }}
    - save={{ stop_step or 5 }}
  silent_steps: 1
checkpoints:
  glob: iter_*
  require: [state.json]
logs:
  rank: 'Rank (?P<rank>\d+) of (?P<world>\d+) on node (?P<node>\S+)'
