"""The look, and the widgets that pages are built from. Knows nothing of ComfyUI."""
