# @package _global_
# Rooms, cars, chargers or machines, from a log in data.file.
defaults:
  - /recipe/fast

name: reservations

env:
  _target_: onlineco.problems.Reservations
  capacity: ???
  period: day         # or second, minute, hour, week, or several, as in 15min
  unit: null          # of lengths, and of times that are numbers; null is the period

warmup:               # null follows from the target problem
  n: null
