# @package _global_
# A good policy in seconds, rather than the paper's curves. docs/training.md gives the reasons.
defaults:
  - override /curriculum: auto

iterations:
  warmup: 300
  final: 1500

npg:
  estimator: paired
  solver: normalised
  lr: 1.0
  radius: 3
  damping: 0.03
  batch_size: 32

features:
  kind: tailored
  degree: null
