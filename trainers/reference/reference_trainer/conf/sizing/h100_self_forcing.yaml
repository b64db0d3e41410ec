# @package _global_
# The student and the teacher share the memory that one network has in the other experiments.
model:
  config:
    depth: 3
