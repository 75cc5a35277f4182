"""The Secretary Problem, with the paper's theory worked out exactly."""
