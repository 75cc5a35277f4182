"""Reservations: rooms, cars, chargers or machines, which are held for a while and then come back."""

from .problem import Reservations

__all__ = ["Reservations"]
