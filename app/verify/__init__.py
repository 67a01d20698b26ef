"""Starts probes in the user's Python and reads their reports."""
