# The learner draws its own states, and starts from the curriculum's θ.
states: current
start: curriculum
