# @package _global_
job:
  name: causal_student
model:
  objective: causal_student
