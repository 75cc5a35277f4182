"""Compiles ordinary Python: it walks a function's syntax on symbols, and so records a trace.

Where a condition differs between episodes, both arms are played and their results merged. What the Python
interpreter does is the meaning, and what cannot be given that meaning raises `Uncompilable`.
"""
