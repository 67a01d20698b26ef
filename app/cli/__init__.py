"""The jobs, from a terminal. Never imports Qt."""
