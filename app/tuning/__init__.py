"""Looks for the fastest levers that keep the picture of one workflow. The node applies and measures them."""
