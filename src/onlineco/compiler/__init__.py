"""Traces branch-free Python and runs the trace on four back ends. It knows no problem or basis."""
