# No warm-up: a policy.json is the sampler or the starting point, as the mode says.
kind: saved
path: null
