"""The attention backends that the probes know, and which of them an install has."""

from dataclasses import dataclass

from app.core.machine import Machine
from app.kernels_bundle.packing import KERNELS


@dataclass(frozen=True)
class Backend:
    name: str
    label: str
    package: str

    @property
    def is_ours(self) -> bool:
        return self.package == KERNELS


BASELINE = Backend("pytorch", "PyTorch", "torch")
"""What ComfyUI uses when nothing is installed."""
OWN_MMA = Backend("sageup-mma", "SageUp", KERNELS)
SAGE = Backend("sageattention", "SageAttention", "sageattention")
_HOPPER = Backend("sageup-wgmma", "SageUp Hopper", KERNELS)
_RIVALS = (
    Backend("sdpa-flash", "PyTorch flash", "torch"),
    Backend("sdpa-cudnn", "PyTorch cuDNN", "torch"),
    Backend("sdpa-efficient", "PyTorch efficient", "torch"),
    Backend("comfy-kitchen", "comfy-kitchen", "comfy-kitchen"),
    SAGE,
    OWN_MMA,
    _HOPPER,
)
BACKENDS = {backend.name: backend for backend in (BASELINE, *_RIVALS)}


def rivals_on(machine: Machine) -> list[Backend]:
    has_hopper = any(gpu.compute_capability == (9, 0) for gpu in machine.gpus)
    present = (backend for backend in _RIVALS if backend.package in machine.packages)
    return [backend for backend in present if backend is not _HOPPER or has_hopper]
