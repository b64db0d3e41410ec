defaults:
  - schema
  - _self_
  - experiment: ???
  - preset: small
  - optional sizing: ${preset}_${experiment}

job:
  wandb_mode: disabled

trainer:
  device: cuda
  max_iter: 100
  seed: 0
  step_delay: 0.0

checkpoint:
  save_iter: 50

optimizer:
  weight_decay: 0.01
  warmup_iter: 5
  max_grad_norm: 1.0

model:
  pretrained:
    repo: timm/resnet18.a1_in1k
    filename: model.safetensors
  config:
    fsdp_shard_size: 1

model_parallel:
  context_parallel_size: 1

dataloader_train:
  data_root: ???
  camera: null
  repeat_factor: 1

fault:
  kind: none
  rank: 0
  at_iter: 3
  seconds: 1.0
