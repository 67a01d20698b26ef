"""Machine, index and wishes to a plan. Pure: no disk, network or clock."""

from app.resolver.wishes import TorchWish, Wishes

__all__ = ["TorchWish", "Wishes"]
