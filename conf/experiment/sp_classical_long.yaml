# @package _global_
# The paper's Fig. 4: sp_classical, for as long as mode=direct needs.
defaults:
  - sp_classical
  - _self_

name: sp_classical_long

iterations:
  final: 130000
