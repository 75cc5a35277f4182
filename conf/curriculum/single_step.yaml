# Train on warmup.* once.
kind: single_step
