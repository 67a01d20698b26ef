"""Reads a log: its lines, its last run and its banner. What is wrong in it is judged one level up."""
