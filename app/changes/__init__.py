"""The only code that writes to the user's folder: staging, journal, recovery and undo."""
