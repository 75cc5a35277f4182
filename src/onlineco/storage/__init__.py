"""The formats of what a run stores, and their upgrades."""
