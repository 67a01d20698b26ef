"""Which backend served how many attention calls in a run, and why."""

from collections import Counter
from dataclasses import dataclass

from app.core.i18n import N_, _, ngettext
from app.verify.backends import BACKENDS, BASELINE

_LABELS = {name: backend.label for name, backend in BACKENDS.items()} | {"attention_sage": "--use-sage-attention"}
_UNROUTED = frozenset({"no-gpu", "no-profile", "stale-profile"})
EXPLANATIONS = {
    "off": N_("SageUp was switched off."),
    "no-kernels": N_("SageUp's own attention is missing from this ComfyUI. Click Install Sage again."),
    "own-override": N_("A node in the workflow chooses the attention itself, and SageUp respects that."),
    "checkpoint": N_("The model file names its own attention, and SageUp respects that."),
    "no-model": N_("No model ran through ComfyUI's sampler: the result was remembered, or a node pack runs its own."),
    "no-calls": N_("This model does not let nodes replace its attention."),
    "no-gpu": N_("The model did not run on an NVIDIA graphics card."),
    "no-profile": N_("Your graphics card has not been tested yet. Run the test on the Speed page."),
    "stale-profile": N_("Something was updated since your card was tested. Run the test on the Speed page again."),
    "fastest": N_("Nothing was faster for this work on your card."),
    "unmeasured": N_("This kind of work was not measured on your card."),
    "query-mask": N_("This work uses a kind of mask that no faster method was proved on."),
    "exact": N_("The model or your quality setting asked for exact attention."),
    "restricted": N_("The faster method was not among those that you allowed."),
    "failed-check": N_("The faster method failed the test for this kind of work."),
    "raised": N_("The faster method reported an error, so the work was redone without it."),
    "wrong": N_("The faster method gave a wrong result, so the work was redone without it."),
    "non-finite": N_("The faster method would have given a black picture, so the work was redone without it."),
    "crashed": N_("ComfyUI once stopped inside the faster method. Run the test on the Speed page to try it again."),
    "out-of-memory": N_("The faster method ran out of memory."),
    "graph-capture": N_("ComfyUI was recording this work before the faster method could be checked."),
    "training": N_("The faster methods cannot be used for training."),
}


@dataclass(frozen=True)
class Served:
    backend: str
    reason: str
    """A key of `EXPLANATIONS`; empty where the first choice served."""
    calls: int


@dataclass(frozen=True)
class Counts:
    served: tuple[Served, ...] = ()
    notes: tuple[str, ...] = ()
    """Why all or some of the calls never reached the router."""

    @property
    def by_backend(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for row in self.served:
            totals[row.backend] += row.calls
        return dict(totals)

    @property
    def changed_nothing(self) -> bool:
        """Whether every call certainly ran as it would have without the node."""
        return all(row.reason in _UNROUTED and not _is_routed(row.backend) for row in self.served)

    def lines(self) -> list[str]:
        lines = [
            ngettext("{backend} served {count} call.", "{backend} served {count} calls.", row.calls).format(
                backend=_LABELS.get(row.backend, row.backend), count=row.calls
            )
            + (f" {_explain(row.reason)}" if row.reason else "")
            for row in self.served
        ]
        return [*(lines or [_("No attention calls went through SageUp.")]), *map(_explain, self.notes)]


def _is_routed(backend: str) -> bool:
    return backend != BASELINE.name and not backend.startswith("attention")


def _explain(reason: str) -> str:
    return _(EXPLANATIONS[reason]) if reason in EXPLANATIONS else reason
