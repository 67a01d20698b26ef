"""INT8 attention for NVIDIA cards, compiled by the NVRTC that ships inside torch."""

from .api import attention
from .errors import KernelError, UnsupportedCall

__all__ = ["KernelError", "UnsupportedCall", "attention"]
