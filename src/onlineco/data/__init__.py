"""Users' tables of arrivals: reading them, and scoring rules on them."""
