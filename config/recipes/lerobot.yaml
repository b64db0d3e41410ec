name: lerobot
description: Robot policies with lerobot's own training script (huggingface/lerobot, 0.4).
cpu: true
framework:
  modules: [lerobot.scripts.lerobot_train]
  keep: [log_freq]

environment:
  requirements: [pyproject.toml]
  older_cuda: cu126

variables:
  PYTHONPATH: "{{ workdir }}/src"
  # Accelerate counts a node's ranks by it.
  LOCAL_WORLD_SIZE: "{{ gpus_per_node }}"
  HF_DATASETS_CACHE: <tmp>/datasets

dataset:
  layout: lerobot
  version: v3.0
  source:
    generate: {clips: 64, size: 128x96, frames: 128}

# Each is named after its policy.
experiments:
  act:
    title: ACT
    floor: 50
    # torchvision would download them on the node.
    overrides: [policy.pretrained_backbone_weights=null]
    samples_per_step: &samples "{{ given.get('batch_size', 8) | int * gpus }}"
  diffusion:
    title: Diffusion Policy
    floor: 50
    samples_per_step: *samples

launch:
  kind: per_gpu
  launcher: [bash, "{{ rank_wrapper }}"]
  command: ["{{ python }}", -m, lerobot.scripts.lerobot_train]
  style: joined_flags
  overrides:
    - dataset.repo_id=local/staged
    - dataset.root={{ data_root }}
    - policy.type={{ experiment }}
    - policy.device={{ 'cpu' if device == 'cpu' else 'cuda' }}
    - policy.push_to_hub=false
    # lerobot refuses a folder that exists.
    - output_dir={{ output_dir }}/train
    - "{{ 'steps=%d' % stop_step if stop_step }}"
    - "{{ 'save_freq=%d' % (early_save or stop_step) if stop_step }}"
    - log_freq=1
    - wandb.enable={{ wandb | lower }}
    - "{{ 'wandb.project=' ~ wandb_project if wandb }}"
  resume: [resume=true, "config_path={{ resume_path }}/pretrained_model/train_config.json"]
  reserved: [output_dir, dataset.root, resume, config_path, policy.type, policy.path]
  silent_steps: 1

checkpoints:
  # Beside these lies a link, `last`.
  glob: train/checkpoints/[0-9]*
  require:
    - pretrained_model/model.safetensors
    - pretrained_model/train_config.json
    - training_state/optimizer_state.safetensors
    - training_state/optimizer_param_groups.json

training:
  resumes: true
  dtypes:
    compute: "{{ 'float16' if given.get('policy.use_amp', '') | lower == 'true' and device == 'gpu' }}"

twins:
  seed: {overrides: [seed=4321], expect: different}

logs: {format: lerobot}

requires:
  tools: [ffmpeg]
  environment_gb: 10
  checkpoint_gb: 3.5

as_shipped:
  defaults: {log_freq: 200, policy.push_to_hub: "true"}
  departures:
    - "{% if experiment == 'act' %}ACT's ResNet starts from random weights, and not from ImageNet's.{% endif %}"
