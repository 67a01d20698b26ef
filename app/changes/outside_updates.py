"""Whether an update has moved torch or Python since SageUp last installed something."""

from collections.abc import Sequence

from app.changes.restore_points import RestorePoint
from app.core.i18n import _
from app.core.machine import Machine
from app.resolver.builds import Torch, major_minor


def describe_updates(machine: Machine, history: Sequence[RestorePoint]) -> tuple[str, ...]:
    """Says in sentences how torch and Python differ from the last install. `history` has the newest point first."""
    before = next((point.made_for for point in history if point.made_for), {})
    old_torch, torch = before.get("torch"), machine.packages.get("torch")
    text = _("{name} has changed from {old} to {new} since SageUp's last install.")
    sentences = []
    if old_torch and torch and old_torch != torch and not machine.torch_assumed:
        old, new = Torch.parse(old_torch), Torch.parse(torch)
        if old and new and old.kind == "cuda" and new.kind == "cpu":
            sentences.append(_("An update has replaced PyTorch with one that cannot use any graphics card."))
        else:
            sentences.append(text.format(name="PyTorch", old=old_torch, new=torch))
    if (python := before.get("python")) and major_minor(python) != major_minor(machine.python):
        sentences.append(text.format(name="Python", old=python, new=machine.python))
    return tuple(sentences)
