"""Fetches files, checks their hashes and caches them."""
