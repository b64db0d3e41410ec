# @package _global_
model:
  objective: self_forcing
