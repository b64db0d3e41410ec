checkpoints:
  glob: ckpt_*
cpu: true
environment:
  requirements:
  - requirements.txt
experiments:
  drops_schedule:
    floor: 10
    overrides:
    - case=drops_schedule
    - save=5
  plain:
    floor: 10
    overrides:
    - case=plain
    - save=5
launch:
  command:
  - bash
  - -c
  - exec python "$TRAINER" "$@"
  - train
  kind: per_gpu
  overrides:
  - out={{ output_dir }}
  - steps={{ stop_step }}
  resume:
  - resume={{ resume_path }}
logs:
  steps: step (?P<step>\d+) loss (?P<loss>\S+)
name: plain
variables:
  GROUP_RANK: '0'
  LOCAL_WORLD_SIZE: '{{ gpus_per_node if device == ''cpu'' else 1 }}'
