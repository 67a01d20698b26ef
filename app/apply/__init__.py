"""Carries out a plan: fetches its files, and hands them to `app.changes` as one restore point."""
