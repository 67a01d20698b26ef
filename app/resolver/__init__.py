"""Turns a Machine, an Index and wishes into a Plan. No disk, network or clock."""
