"""The exact optimum of a finite problem, found from its own code with NumPy alone."""
