"""Users' tables of arrivals: reading them, and holding some rows out."""
