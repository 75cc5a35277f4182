"""Algorithm 1 (`npg`), Algorithm 2 (`sampling`) and Algorithm 3 (`learner`), with the numbers of `recipe`."""
