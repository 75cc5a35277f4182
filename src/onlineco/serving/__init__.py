"""A trained policy that decides real arrivals. It needs NumPy, but no framework."""
