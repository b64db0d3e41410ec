# @package _global_
job:
  name: self_forcing
model:
  objective: self_forcing
