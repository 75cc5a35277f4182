# @package _global_
# Online bin packing. Sizes come from data.file, from the weights, or else are uniform.
name: bin_packing

env:
  _target_: onlineco.problems.BinPacking
  n: 120
  capacity: 100
  sizes: null         # 1, 2, 3, ... if only weights are given
  size_weights: null
  min_size: null      # of uniform sizes
  max_size: null
  resolution: null    # the size of one level; null is the step that the sizes share

warmup:               # null follows from the target problem
  n: null
