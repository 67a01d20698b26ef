"""Sends each of ComfyUI's attention calls to the fastest backend that proved right for it."""

from .profile import QUALITIES, Policy
from .routing import Router
from .users_kernels import UsersKernel, users_kernel

__all__ = ["QUALITIES", "Policy", "Router", "UsersKernel", "users_kernel"]
