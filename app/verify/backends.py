"""Which of the attention backends an install has."""

from app.core.machine import Machine
from app.kernels_bundle.sageup_kernels.table import BACKENDS, OWN_MMA, OWN_WGMMA, SAGE, Backend
from app.kernels_bundle.sageup_kernels.table import PYTORCH as BASELINE

__all__ = ["BACKENDS", "BASELINE", "OWN_MMA", "SAGE", "Backend", "rivals_on"]


def rivals_on(machine: Machine) -> list[Backend]:
    """The installed backends that race against ComfyUI's own attention."""
    has_hopper = any(gpu.compute_capability == (9, 0) for gpu in machine.gpus)
    left_out = [BASELINE] if has_hopper else [BASELINE, OWN_WGMMA]
    return [backend for backend in BACKENDS.values() if backend.package in machine.packages and backend not in left_out]
