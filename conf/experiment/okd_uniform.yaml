# @package _global_
# The paper's Fig. 2.
defaults:
  - override /env: decision_knapsack

name: okd_uniform

env:
  n: 100
  budget: 10
  target: 25

warmup:
  n: 10
  budget: 1
  target: 2
