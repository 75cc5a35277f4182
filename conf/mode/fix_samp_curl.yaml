# @package _global_
defaults:
  - override /sampler: fixed
  - override /reg: none
