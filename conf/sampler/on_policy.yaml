# The learner draws its own states, from θ = 0.
states: current
start: zero
