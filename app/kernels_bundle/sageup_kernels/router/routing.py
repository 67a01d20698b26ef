"""The path that every attention call takes. All that is slow is decided once for each kind of call."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from . import compiled, guard
from .crashes import BROKE_THE_CARD, IDLE, ON_TRIAL, RUNNING
from .kinds import four_dimensional, join_heads, kind_of, split_heads
from .profile import BASELINE, Policy
from .routes import Evidence, Route, first_line, log

_T = TypeVar("_T")
_MOST_ROUTES = 4096
_QUANTISING_STOCK = ("sage", "int8")
_is_compiling = torch.compiler.is_compiling


class Router:
    """`folder` holds the profile. `plain` is ComfyUI's PyTorch attention, for when a launch flag chose a lossy one."""

    def __init__(self, folder: Path | None, plain: Callable[..., torch.Tensor] | None = None) -> None:
        self.evidence = Evidence(folder)
        self._plain = plain
        self._policy = Policy()
        self._tables: dict[Policy, dict[tuple[object, ...], Route]] = {}
        self._routes = self._tables.setdefault(self._policy, {})
        self._counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._served = self._checking_all = self._model_is_unsound = False
        self._may_put_off = self._put_off = self._served_by_suspect = False

    def begin_run(self) -> None:
        if self.evidence.refresh() or sum(map(len, self._tables.values())) > _MOST_ROUTES:
            self._forget_routes()
        self._counts.clear()
        self._model_is_unsound = False

    def counts(self) -> list[dict[str, Any]]:
        """Of this run. A call that its first choice served has no reason."""
        rows = sorted(self._counts.items(), key=lambda row: -row[1])
        return [{"backend": backend, "reason": reason, "calls": calls} for (backend, reason), calls in rows]

    def run_sampler(self, sample: Callable[[], _T]) -> _T:
        """Waiting for the GPU after each pass slows short steps, so passes by trusted backends are judged at the end.

        NaN in a pass stays in the latent. Sampling that ends in it is redone with a wait after each pass.
        """
        self._may_put_off, self._put_off = True, False
        try:
            out = sample()
        finally:
            self._may_put_off = False
        if not self._put_off or _is_sound(out):
            return out
        del out
        log.warning("[SageUp] Sampling ended in NaN or infinity, so it is redone with closer checks.")
        return sample()

    def run_pass(self, model_pass: Callable[[], _T], policy: Policy) -> _T:
        """One wait for the GPU covers all calls of a pass. A pass that ends in NaN is redone with each call checked."""
        self._policy, self._routes = policy, self._tables.setdefault(policy, {})
        compiled.serve_with(self.serve_compiled)
        self._served = self._served_by_suspect = False
        out = model_pass()
        if not self._served or self._model_is_unsound:
            return out
        if self._may_put_off and not self._served_by_suspect:
            self._put_off = True
            return out
        if _is_sound(out):
            return out
        del out
        self._checking_all = True
        try:
            out = model_pass()
        finally:
            self._checking_all = False
        if not _is_sound(out):
            self._model_is_unsound = True
            log.warning("[SageUp] The model gave NaN or infinity even with every attention call checked.")
        return out

    def override(
        self,
        stock: Callable[..., torch.Tensor],
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        heads: int,
        mask: torch.Tensor | None = None,
        attn_precision: torch.dtype | None = None,
        skip_reshape: bool = False,
        skip_output_reshape: bool = False,
        **kwargs: Any,
    ) -> torch.Tensor:
        """Has the signature of ComfyUI's `optimized_attention_override`."""
        exact = kwargs.get("low_precision_attention") is False or attn_precision is torch.float32
        if _is_compiling():
            if attn_precision is not torch.float32 and q.dim() == (4 if skip_reshape else 3):
                flags = (skip_reshape, skip_output_reshape, exact)
                return compiled.attention(q, k, v, heads, mask, kwargs.get("scale"), *flags)
        else:
            shape = q.shape
            mask_key = None if mask is None else (mask.shape, mask.dtype)
            key = (shape, k.shape, v.shape, q.dtype, q.device, heads, mask_key, skip_reshape, exact, attn_precision)
            route = self._routes.get(key) or self._decide(
                key, q, k, v, heads, mask, skip_reshape, exact, attn_precision
            )
            reason = route.reason
            if route.attend is not None:
                keys = None if mask is None else four_dimensional(mask)
                if skip_reshape:
                    out = self._serve(route, q, k, v, keys, kwargs.get("scale"))
                else:
                    dim = shape[2] // heads
                    parts = split_heads(q, dim), split_heads(k, dim), split_heads(v, dim)
                    out = self._serve(route, parts[0], parts[1], parts[2], keys, kwargs.get("scale"))
                if not isinstance(out, str):
                    return out if skip_output_reshape else join_heads(out)
                reason = out
            stock = self._fall_back(stock, reason, exact)
        return stock(q, k, v, heads, mask, attn_precision, skip_reshape, skip_output_reshape, **kwargs)

    def serve_compiled(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: Any, scale: float | None, exact: bool
    ) -> torch.Tensor | None:
        """Takes (batch, heads, length, dim). None leaves the call to PyTorch."""
        key = (q.shape, k.shape, v.shape, q.dtype, q.device, None if mask is None else (mask.shape, mask.dtype), exact)
        route = self._routes.get(key) or self._decide(key, q, k, v, q.shape[1], mask, True, exact, None)
        out = route.reason if route.attend is None else self._serve(route, q, k, v, mask, scale)
        if isinstance(out, str):
            self._counts[BASELINE, out] += 1
            return None
        return out

    def _decide(
        self,
        key: tuple[object, ...],
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        heads: int,
        mask: torch.Tensor | None,
        heads_are_split: bool,
        exact: bool,
        precision: torch.dtype | None,
    ) -> Route:
        if not heads_are_split and all(x.dim() == 3 for x in (q, k, v)) and q.shape[2] >= heads > 0:
            dim = q.shape[2] // heads
            heads_are_split = q.shape[2] == dim * heads and k.shape[2] % dim == v.shape[2] % dim == 0
            q, k, v = (split_heads(x, dim) for x in (q, k, v))
        kind = kind_of(q, k, v, None if mask is None else four_dimensional(mask)) if heads_are_split else "unmeasured"
        if precision is torch.float32:
            kind = "exact"
        policy = self._policy._replace(quality="exact") if exact else self._policy
        route = self._routes[key] = self.evidence.route(kind, q.device, policy)
        return route

    def _serve(self, route: Route, q: Any, k: Any, v: Any, mask: Any, scale: float | None) -> "torch.Tensor | str":
        """The result, or the reason why ComfyUI's own attention has to make it."""
        if q.requires_grad and torch.is_grad_enabled():
            return "training"
        checked = route.unchecked <= 0 or self._checking_all
        if checked and _is_recording(q):
            if route.checks_left:
                return "graph-capture"
            checked = False
        state, fault = route.marker.state, None
        state[0] = ON_TRIAL if checked else RUNNING
        try:
            out = route.attend(q, k, v, mask, scale)  # type: ignore[misc]
            if checked:
                fault = guard.objection(out, q, k, v, mask, scale, route.limit)
                route.checks_left = max(0, route.checks_left - 1)
                route.unchecked = 0 if route.checks_left else route.every
        except torch.cuda.OutOfMemoryError:
            return "out-of-memory"
        except Exception as error:
            fault = "raised", f"failed with {first_line(error)}"
        finally:
            state[0] = IDLE
        if fault:
            return self._drop(route, q, *fault)
        route.unchecked -= 1
        self._served = True
        self._served_by_suspect |= route.suspect
        self._counts[route.backend, route.reason] += 1
        return out

    def _drop(self, route: Route, q: torch.Tensor, reason: str, description: str) -> str:
        if q.is_cuda and not _is_recording(q):
            route.marker.state[0] = BROKE_THE_CARD
            torch.cuda.synchronize(q.device)  # raises if only a restart can help, and the mark then stays
            route.marker.state[0] = IDLE
        self.evidence.drop(route, reason, description)
        for table in self._tables.values():
            for key in [key for key, other in table.items() if other.backend == route.backend]:
                del table[key]
        return reason

    def _fall_back(self, stock: Callable[..., torch.Tensor], reason: str, exact: bool) -> Callable[..., torch.Tensor]:
        name = getattr(stock, "__name__", "")
        if _QUANTISING_STOCK[0] in name or _QUANTISING_STOCK[1] in name:
            unmeasured = reason in ("no-profile", "stale-profile", "no-gpu")
            if self._plain is None or (unmeasured and not exact and self._policy.quality != "exact"):
                self._counts[name, reason] += 1
                return stock
            stock = self._plain
        self._counts[BASELINE, reason] += 1
        return stock

    def _forget_routes(self) -> None:
        for table in self._tables.values():
            table.clear()


def _is_recording(tensor: torch.Tensor) -> bool:
    """While a CUDA graph is being captured, nothing may wait for the GPU."""
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _is_sound(out: object) -> bool:
    return not isinstance(out, torch.Tensor) or out.is_nested or _is_recording(out) or guard.is_finite(out)
