# @package _global_
# A good policy in seconds, rather than the paper's curves.
# What is `tuned` depends on the features: src/onlineco/learning/recipe.py has the numbers.
defaults:
  - override /curriculum: auto

fallback: true

curriculum:
  work: tuned

iterations:
  warmup: tuned
  warmup_check_every: tuned
  final: tuned
  check_every: tuned
  patience: tuned

npg:
  estimator: auto
  solver: kl
  lr: tuned
  half_life: tuned
  radius: tuned
  damping: tuned
  reach: tuned
  batch_size: null
  average: true

features:
  kind: auto
  degree: null

log:
  every: tuned
  episodes: tuned
  final_episodes: null
