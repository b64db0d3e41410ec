# @package _global_
job:
  name: bidirectional_teacher
model:
  objective: bidirectional_teacher
