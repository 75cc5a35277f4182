# @package _global_
# A good policy in seconds, rather than the paper's curves. docs/training.md gives the reasons.
defaults:
  - override /curriculum: auto

iterations:
  warmup: 100
  warmup_check_every: 5
  final: 400
  check_every: 25     # with fewer, noise hides the slow gains on a target that is seldom reached
  patience: 3

npg:
  estimator: auto
  solver: kl
  lr: 4.0
  half_life: 100
  radius: 50
  damping: 0.002
  batch_size: null
  average: true

features:
  kind: auto
  degree: null

log:
  every: 50
  episodes: 2048
  final_episodes: null

if_sparse:            # each of hundreds of prices sees few samples, and an iteration costs more
  iterations: &sparse_iterations
    warmup: 30
    warmup_check_every: null   # its stages are too short to end early
    final: 60
    check_every: 12
  npg: &sparse_steps
    lr: 1.2
    half_life: 15
    radius: 1000
    damping: 0.1

if_learned:           # the features move with θ, so the steps are shorter
  curriculum:
    work: 3000
  iterations:
    warmup: 60
    warmup_check_every: null
    final: 150
    patience: 5       # late gains are real, but smaller than a check's noise
  npg:
    lr: 1.5
    half_life: 40
    radius: 1000
    damping: 0.03
    reach: auto
  log:
    episodes: null

if_rising:            # reservations' prices, whose rising terms are too alike for much damping
  iterations: *sparse_iterations
  npg: {<<: *sparse_steps, damping: 0.01}

if_interpreted:       # a step takes a thousand times as long
  curriculum:
    work: 200000
  iterations:
    warmup: 20
    warmup_check_every: null
    final: 60
    check_every: 10
    patience: 4
  npg:
    lr: 2.4
    half_life: 20
    radius: 1000
    damping: 0.1
    reach: auto
  log:
    every: 20
    episodes: null
