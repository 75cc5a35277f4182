# @package _global_
# The Secretary Problem. With neither a series nor a seed, it is the classical one.
name: secretary

env:
  _target_: onlineco.problems.Secretary
  n: 100
  record_probs: null
  instance_seed: null

warmup:               # null follows from the target problem
  n: null
  record_probs: null
  instance_seed: null

npg:
  lr: 0.2

features:
  degree: 10
