"""Runs another card's tilings and instructions on the card at hand, through PTX."""

from sageup_kernels.card import Card
from sageup_kernels.variants import shared_memory_limit

STAND_IN_ARCHS = (75, 80, 86, 89, 120)


class StandInCard(Card):
    def __init__(self, index, arch):
        super().__init__(index)
        self.real_arch, self.arch, self.name = self.arch, arch, f"sm{arch}"

    def target(self, family):
        # PTX runs on later cards only. The source has no branch on anything after sm80.
        return f"compute_{min(self.arch, self.real_arch)}"

    def functions(self, variant, names):
        assert variant.tiling.shared_bytes(variant.head_dim) <= shared_memory_limit(self.arch)
        return super().functions(variant, names)
