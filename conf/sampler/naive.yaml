# A uniformly random policy draws the states.
states: naive
start: zero
