"""One GPU, with the kernels that have been compiled for it."""

from collections.abc import Sequence
from ctypes import c_void_p
from functools import cache
from typing import NamedTuple

import torch

from . import cache as disk_cache
from .driver import Context
from .errors import UnsupportedCall
from .nvrtc import Nvrtc, torch_nvrtc
from .variants import OLDEST_ARCH, Tiling, Variant, source_digest, tilings


class Kernels(NamedTuple):
    survey: c_void_p
    pack: c_void_p
    attend: c_void_p


def compiled_image(compiler: Nvrtc, variant: Variant, target: str) -> bytes:
    source = variant.source()
    key = (source, target, compiler.version)
    image = disk_cache.read(*key)
    if image is None:
        image = compiler.compile(source, target).image
        disk_cache.write(image, *key)
    return image


class Card:
    def __init__(self, index: int) -> None:
        properties = torch.cuda.get_device_properties(index)
        self.index = index
        self.name: str = properties.name
        self.arch: int = properties.major * 10 + properties.minor
        self.multiprocessors: int = properties.multi_processor_count
        if torch.version.cuda is None or self.arch < OLDEST_ARCH:
            raise UnsupportedCall(f"The kernels need an NVIDIA card from the RTX 20 series on, not {self.name}.")
        self.context = Context(index)
        self._functions: dict[Variant, dict[str, c_void_p]] = {}

    def target(self, family: str) -> str:
        return torch_nvrtc().target(self.arch, family)

    def kernels(self, variant: Variant) -> Kernels:
        """Those of a dense variant."""
        return Kernels(**self.functions(variant, Kernels._fields))

    def functions(self, variant: Variant, names: Sequence[str]) -> dict[str, c_void_p]:
        """Compiles and loads a variant on first use. `names` are all of its kernels."""
        if variant not in self._functions:
            image = compiled_image(torch_nvrtc(), variant, self.target(variant.tiling.family))
            functions = dict(zip(names, self.context.load(image, names), strict=True))
            self.context.allow_shared_memory(functions["attend"], variant.tiling.shared_bytes(variant.head_dim))
            self._functions[variant] = functions
        return self._functions[variant]

    def tiling(self, family: str, head_dim: int) -> Tiling:
        """The one that tuning chose, or else the default."""
        choices = tilings(family, self.arch, head_dim)
        tuned = disk_cache.read(*self._tuning_key(family, head_dim))
        return next((choice for choice in choices if repr(choice).encode() == tuned), choices[0])

    def remember(self, tiling: Tiling, head_dim: int) -> None:
        disk_cache.write(repr(tiling).encode(), *self._tuning_key(tiling.family, head_dim))

    def _tuning_key(self, family: str, head_dim: int) -> tuple[str, ...]:
        return ("tiling", self.name, source_digest(), torch_nvrtc().version, family, str(head_dim))


@cache
def card(index: int) -> Card:
    return Card(index)
