# Stages derived from the target problem alone. They share iterations.warmup equally.
kind: auto
