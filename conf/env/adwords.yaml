# @package _global_
# AdWords, decision version, with uniform bids.
name: adwords

env:
  _target_: onlineco.problems.AdWords
  n: 20
  advertisers: 10
  target: 9
  budgets: null       # one for each advertiser; null is 1 for all

warmup:               # null follows from the target problem
  n: null
  advertisers: null
  target: null

iterations:
  final: 10000

features:
  degree: 3
