# The curriculum's policy draws the states, and the learner starts from θ = 0.
states: curriculum
start: zero
