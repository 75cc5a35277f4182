# @package _global_
# A problem of your own: env._target_=file.py:Class. Its other fields need a plus, as in +env.rate=2.
name: custom

env:
  _target_: ???
  n: 100

warmup:               # null follows from the target problem
  n: null
