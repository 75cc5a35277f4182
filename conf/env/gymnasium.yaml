# @package _global_
# A registered Gymnasium environment, for +recipe=fast. An id such as module:Name-v0 imports that module first.
name: gymnasium

env:
  _target_: onlineco.contract.environment.Environment
  id: ???

warmup:
  n: null
