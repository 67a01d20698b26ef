"""Runs the user's workflow in their ComfyUI, before and after."""
