# @package _global_
# Seconds on a laptop's CPU. 24 tokens a frame split over 1, 2, 3, 4, 6, 8 or 12 context-parallel ranks.
trainer:
  bf16: false
  compile: false

optimizer:
  lr: 3.0e-3

model:
  config:
    width: 64
    depth: 2
    heads: 4
    patch: 8
    chunks: 2

dataloader_train:
  batch_size: 1
  num_workers: 0
  frames: 4
  height: 32
  width: 48
