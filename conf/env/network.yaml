# @package _global_
# Network revenue management: from env.file, from the four arrays, or else generated. Add +recipe=fast.
name: network

env:
  _target_: onlineco.problems.Network
  n: null             # the periods of the file or of demand; otherwise 200
  file: null          # in Topaloglu's format, perhaps gzipped
  capacities: null    # [resources]
  fares: null         # [products]
  usage: null         # [products, resources]
  demand: null        # [periods, products], or [products]
  instance_seed: null # the generator's: 0
  legs: null          # 8
  products: null      # 40
  load: null          # 1.2, the expected demand for a leg over its capacity

warmup:               # null follows from the target problem
  n: null
