# @package _global_
# The paper's Figs. 3 and 4.
defaults:
  - override /env: secretary

name: sp_classical

env:
  n: 100

warmup:
  n: 10
