"""A policy as one Python file, which needs the standard library alone."""
