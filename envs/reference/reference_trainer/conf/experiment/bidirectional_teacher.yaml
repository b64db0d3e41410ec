# @package _global_
model:
  objective: bidirectional_teacher
