"""One ComfyUI: where its parts are, how its owner starts it, and starting, watching and stopping it."""
