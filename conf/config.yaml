# The keys that every run has. Those of env, warmup, sampler, reg and curriculum are in the groups' own folders.
defaults:
  - _self_
  - sampler: warm_start
  - reg: none
  - curriculum: single_step
  - env: secretary
  - mode: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0               # training noise only; the problem has env.instance_seed
device: auto          # auto, cpu, cuda
engine: auto          # auto, torch, numba, nvrtc
threads: 1            # null takes the free cores, as `fit` does
target: null          # if set, maximise the chance that an episode's total reward reaches it
discount: null        # if set, what a reward is worth if it comes one step later
at_most: null         # limits on the means of measures, as in {lost: 0.25}
per: null             # a measure, such as hours, for each unit of which the long run is to earn most
seconds: null         # if set, the run ends after about this long, with the best policy so far
fallback: false       # return a solved optimum or a better baseline, in place of what was learned
quiet: false          # print warnings alone

iterations:
  warmup: 10000
  final: 30000
  check_every: null   # if set, the final phase scores its policy this often, and ends with the best
  patience: 3         # it stops after this many checks in a row without a gain
  warmup_check_every: null   # if set, a stage of the warm-up is scored this often, and ends once it gains little

npg:
  lr: 0.1             # η
  batch_size: 100     # N, per step of the horizon; null lets the estimator choose
  radius: 10          # G
  solver: damped      # damped, exact, kl, or your own FILE.py:NAME
  estimator: coin     # coin (Algorithm 2), paired, undecided, twins, auto, or your own
  damping: 1.0e-6
  half_life: null     # if set, η is divided by 1 + iteration / half_life
  average: false      # whether a stage ends with an average of its later θ, rather than its last
  reuse_endings: null # whether `undecided` takes one return from its survey; null is as the features suggest
  reach: null         # the steps after which a branch is cut; auto finds them, as null does in the long run

features:
  kind: polynomial    # polynomial (the paper's), one_hot, tailored, learned, auto, or your own
  degree: null        # d0; null is the default
  units: null         # the hidden units of learned features; likewise
  names_options: null # whether learned features see which option it is; null is if two look alike

data:                 # to train on a table
  file: null          # CSV, also zipped or gzipped, Parquet or xlsx
  sheet: null         # of a workbook that has several
  columns: {}         # data.columns.INPUT=HEADING, where a heading is not the input's name
  size: null          # short forms of that
  value: null
  score: null
  holdout: 0.2        # the share at the end that is kept for scoring, or its first date
  episodes: null      # rows (resampled), windows or groups; null is the problem's own way
  group: null         # the column whose equal cells, or equal days, make an episode
  per: null           # for a group's dates: hour, day, week, month or year
  order: auto         # a column to sort by; auto reads a table that is newest first from its end; file never does
  decimal: null       # point or comma; needed only if the file is ambiguous
  dates: null         # day_first, month_first or year_first; likewise
  zone: null          # such as Europe/Lisbon, for times without an offset from UTC
  encoding: utf-8-sig
  skip_missing: false # pass over rows with a missing cell, and count them

log:
  every: 100          # iterations between rows of metrics.csv
  diagnostics: true   # ln κ, err and avg err
  comparator: reference   # or optimum: the π* of sampled diagnostics
  bound: false        # Theorem 6's terms, for the secretary
  episodes: 10000     # for a sampled reward; null takes 2,048, or fewer where episodes are long
  final_episodes: 262144   # null takes fewer where episodes are long

checkpoint:
  seconds: 20

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: ${job_folder:${hydra.overrides.task}}
  output_subdir: null   # a run writes its config itself, once it knows that the folder is its own
  job:
    name: onlineco
  help:
    app_name: onlineco train
