# @package _global_
defaults:
  - override /sampler: naive
  - override /reg: entropy
