# @package _global_
# Fills one 80 GB card without sharding, so that it fits at every shape.
trainer:
  bf16: true
  compile: true

optimizer:
  lr: 3.0e-5

model:
  config:
    width: 4096
    depth: 6
    heads: 32
    patch: 16
    chunks: 2

dataloader_train:
  batch_size: 10
  num_workers: 3
  frames: 4
  height: 384
  width: 704
