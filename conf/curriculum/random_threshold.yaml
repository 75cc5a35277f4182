# No warm-up: a secretary's threshold rule is the sampler. For mode=fix_samp_curl.
kind: random_threshold
threshold: null   # q; null draws it from the seed
