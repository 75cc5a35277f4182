"""Users' tables of arrivals, as they really save them."""
