"""Turns a folder into a Machine, from files and NVML."""
