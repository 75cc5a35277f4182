# Stages derived from the target problem alone. They share iterations.warmup equally.
kind: auto
work: null   # a stage whose n × options is above this runs only if the one before has paid
