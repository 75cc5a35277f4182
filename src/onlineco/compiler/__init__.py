"""Traces branch-free Python and runs the trace on each back end. It knows no problem or basis."""
