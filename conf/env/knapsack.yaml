# @package _global_
# Online Knapsack: maximise the total value. With no weights or seed, items are uniform.
name: knapsack

env:
  _target_: onlineco.problems.Knapsack
  n: 100
  budget: 10
  size_weights: null
  value_weights: null
  instance_seed: null
  outlier_ratio: 10   # for a table: a row this many times the 90th percentile sets no scale

warmup:               # null follows from the target problem
  n: null
  budget: null
  size_weights: null
  value_weights: null
  instance_seed: null

features:
  degree: 3
