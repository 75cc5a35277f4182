"""AdWords, decision version."""
