# @package _global_
# Rooms, cars, chargers or machines, from a log in data.file.
defaults:
  - /recipe/fast

name: reservations

env:
  _target_: onlineco.problems.Reservations
  capacity: ???       # a number, or one for each kind, as in {single:8,double:5,other:2}
  period: day         # or second, minute, hour, week, or several, as in 15min
  unit: null          # of lengths, and of times that are numbers; null is the period
  upgrades: null      # kinds from the plainest up, as in [single,double], or as in {single:[double,other]}
  traits: null        # columns that may tell who will cancel, as in [segment,deposit]
  min_rate: null      # for one unit in one period
  turn_away_cost: null    # of one unit for one period; without this key or the next, it never overbooks
  turn_away_rates: null   # the same, in multiples of that period's mean rate
  resource: null      # what the page calls one unit of the capacity, as in room or charger
  pricing: null       # polynomial for that of release 2

warmup:               # null follows from the target problem
  n: null
