# @package _global_
# Online Knapsack, decision version: reach the target. With no weights or seed, items are uniform.
name: decision_knapsack

env:
  _target_: onlineco.problems.DecisionKnapsack
  n: 100
  budget: 10
  target: 25
  size_weights: null
  value_weights: null
  instance_seed: null
  outlier_ratio: 10   # for a table: a row this many times the 90th percentile sets no scale

warmup:               # null follows from the target problem
  n: null
  budget: null
  target: null
  size_weights: null
  value_weights: null
  instance_seed: null

iterations:
  final: 50000

features:
  degree: 3
