# @package _global_
# The paper's Fig. 3.
defaults:
  - override /env: secretary

name: sp_classical

env:
  n: 100

warmup:
  n: 10
