"""Router profiles for a CPU, in the form that `verify` writes for a card."""

from app.core.children import Finished
from app.verify import judging
from app.verify.probe import Probed


def probed(times, *, failed=(), dtype="float32", masked=(False, True)):
    """`times` maps (batch, heads, queries, keys, head dim) to milliseconds."""
    records = [{"type": "check", "name": name, "passed": False} for name in failed]
    records += [
        {"type": "time", "shape": shape, "dtype": dtype, "masked": mask, "ms": ms}
        for shape, ms in times.items()
        for mask in masked
    ]
    return Probed(tuple(records), Finished(0, ""))


def write_profile(folder, fingerprint, backends):
    draft = folder / "profile.draft"
    draft.write_bytes(judging.profile(fingerprint, backends))
    draft.replace(folder / "profile.json")


def fingerprint_of(machine):
    """What a probe would report on this machine's card."""
    return {**machine.packages, "gpu": machine.gpu.name, "driver": machine.driver}
