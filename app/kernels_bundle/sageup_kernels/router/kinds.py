"""What sort of call this is, in the terms in which backends were measured."""

from typing import NamedTuple

import torch


class Kind(NamedTuple):
    batch: int
    heads: int
    q_len: int
    kv_len: int
    head_dim: int
    dtype: str
    masked: bool

    @property
    def family(self) -> tuple[object, ...]:
        """Shared by calls of about the same size, so that a fault is not met anew with every prompt's length."""
        return (self.q_len.bit_length(), self.kv_len.bit_length(), self.head_dim, self.dtype, self.masked)

    def __str__(self) -> str:
        mask = ", masked" if self.masked else ""
        return f"{self.q_len} x {self.kv_len} tokens, head dim {self.head_dim}, {self.dtype}{mask}"


def kind_of(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None) -> Kind | str:
    """Takes (batch, heads, length, dim). For a call unlike any that was proved, returns the reason."""
    if not (q.dim() == k.dim() == 4 and k.shape == v.shape and q.dtype == k.dtype == v.dtype):
        return "unmeasured"
    batch, heads, q_len, head_dim = q.shape
    if (k.shape[0], k.shape[3]) != (batch, head_dim) or not q.numel() or not k.numel():
        return "unmeasured"
    if mask is not None and tuple(mask.shape) not in ((rows, 1, 1, k.shape[2]) for rows in (1, batch)):
        return "query-mask"
    return Kind(batch, heads, q_len, k.shape[2], head_dim, str(q.dtype).removeprefix("torch."), mask is not None)


def split_heads(tensor: torch.Tensor, head_dim: int) -> torch.Tensor:
    """(batch, length, heads * dim) as (batch, heads, length, dim), in one operation where a view takes two."""
    batch, length, width = tensor.shape
    batches, rows, columns = tensor.stride()
    return tensor.as_strided((batch, width // head_dim, length, head_dim), (batches, head_dim * columns, rows, columns))


def join_heads(tensor: torch.Tensor) -> torch.Tensor:
    """The reverse. Most backends lay their result out so that this needs no copy."""
    batch, heads, length, head_dim = tensor.shape
    width = heads * head_dim
    if tensor.stride() == (length * width, head_dim, width, 1):
        return tensor.as_strided((batch, length, width), (length * width, width, 1))
    return tensor.transpose(1, 2).flatten(2)


def four_dimensional(mask: torch.Tensor) -> torch.Tensor:
    """ComfyUI's masks lack the head dimension first, and the batch dimension next."""
    if mask.dim() == 2:
        return mask[None, None]
    return mask[:, None] if mask.dim() == 3 else mask
