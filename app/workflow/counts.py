"""Which backend served how many attention calls in a run, and why."""

from collections import Counter
from dataclasses import dataclass

from app.core.i18n import _, ngettext
from app.kernels_bundle.sageup_kernels.table import BACKENDS, NO_PROFILE_REASONS, PYTORCH, REASONS, USERS_KERNELS

_LABELS = {name: backend.label for name, backend in BACKENDS.items()} | USERS_KERNELS
EXPLANATIONS = {name: reason.in_app for name, reason in REASONS.items()}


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
        return all(row.reason in NO_PROFILE_REASONS and not _is_routed(row.backend) for row in self.served)

    def lines(self) -> list[str]:
        """The counts and notes as sentences in the user's language."""
        lines = [
            ngettext("{backend} served {count} call.", "{backend} served {count} calls.", row.calls).format(
                backend=_LABELS.get(row.backend, row.backend), count=row.calls
            )
            + (f" {_explain(row.reason)}" if row.reason else "")
            for row in self.served
        ]
        return [*(lines or [_("No attention calls went through SageUp.")]), *map(_explain, self.notes)]


def _is_routed(backend: str) -> bool:
    return backend in BACKENDS and backend != PYTORCH.name


def _explain(reason: str) -> str:
    return _(EXPLANATIONS[reason]) if reason in EXPLANATIONS else reason
