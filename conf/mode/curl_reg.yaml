# @package _global_
defaults:
  - override /sampler: warm_start
  - override /reg: entropy
