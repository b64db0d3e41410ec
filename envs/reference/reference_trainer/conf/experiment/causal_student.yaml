# @package _global_
model:
  objective: causal_student
