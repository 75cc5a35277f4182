# @package _global_
defaults:
  - override /sampler: on_policy
  - override /reg: none
