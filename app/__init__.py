"""SageUp: installs, proves and undoes fast attention for ComfyUI."""

from app.moved_names import keep_old_names_importable

__version__ = "0.1.0"

keep_old_names_importable()
