# @package _global_
# A good policy in seconds, rather than the paper's curves. docs/training.md gives the reasons.
defaults:
  - override /curriculum: auto

iterations:
  warmup: 600
  final: 1000

npg:
  estimator: paired
  solver: normalised
  lr: 2.0
  half_life: 500
  radius: 10
  damping: 0.01
  batch_size: null

features:
  kind: tailored
  degree: null
