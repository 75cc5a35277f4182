# Kong et al.: warmup.*, then 2, 3, ... times its n. The stages share iterations.warmup equally.
kind: multi_step
