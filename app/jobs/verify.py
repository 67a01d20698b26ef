"""The test on the user's GPU: every backend against a reference, a race, and a start of ComfyUI."""

from dataclasses import replace

from app.changes.state import write_state_file
from app.core.events import Monitor, Progress, Stage
from app.core.i18n import N_, _
from app.core.machine import Layout, Machine
from app.core.plan import Part
from app.core.report import BackendResult, Report, Verdict
from app.jobs import practice
from app.kernels_bundle.packing import KERNELS, SAGE_STAND_IN, bundled_wheel
from app.verify import judging
from app.verify.backends import BASELINE, OWN_MMA, SAGE, rivals_on
from app.verify.probe import Probed, run_probe
from app.verify.startup import check_startup

_OTHER_KERNELS = N_("SageUp's kernels here are from another version and were not tested. Install to update them.")


def verify(machine: Machine, monitor: Monitor) -> Report:
    """Tests and races the backends, and stores the profile by which the node routes calls."""
    layout = machine.layout
    if layout is None:
        raise ValueError("only a machine that was read from a folder can be tested")
    monitor.emit(Stage(_("Testing on your graphics card") if machine.gpu else _("Testing on your processor")))
    baseline = run_probe(layout, BASELINE.name, monitor)
    if baseline.fingerprint.get("gpu"):
        report = _on_the_gpu(machine, layout, baseline, monitor)
    else:
        report = _without_a_gpu(machine, layout, baseline, monitor)
    if practice.is_practice(layout.root):
        report = replace(report, notes=(practice.disclaimer(), *report.notes))
    else:
        report = _with_a_start(report, layout, monitor)
    return replace(report, failed_parts=_with_dependants(report.failed_parts, machine))


def _with_a_start(report: Report, layout: Layout, monitor: Monitor) -> Report:
    monitor.emit(Stage(_("Checking that ComfyUI still starts")))
    startup = check_startup(layout, monitor, on_gpu=report.gpu is not None)
    if startup is None:
        return replace(report, notes=(*report.notes, _("This ComfyUI has no test start, so that was not checked.")))
    return replace(report, comfy_starts=startup.check, failed_parts=report.failed_parts | startup.blamed)


def _without_a_gpu(machine: Machine, layout: Layout, baseline: Probed, monitor: Monitor) -> Report:
    torch = baseline.fingerprint.get("torch")
    if baseline.fault:
        note = _("PyTorch could not be tested. {reason}").format(reason=baseline.fault)
        return Report(None, torch, failed_parts=frozenset({Part.TORCH}), notes=(note,))
    results = [replace(judging.judge(BASELINE, baseline), label=_("PyTorch, on the processor"))]
    notes = [_("PyTorch found no NVIDIA graphics card, so nothing was timed.")]
    has_card = machine.gpu is not None and machine.gpu.vendor == "nvidia"
    card_is_unused = has_card and not practice.is_practice(layout.root)
    failed = {Part.TORCH} if card_is_unused or results[0].verdict is Verdict.FAILED else set()
    if _has_other_kernels(machine):
        notes.append(_(_OTHER_KERNELS))
    elif KERNELS in machine.packages:
        results.append(_loading(run_probe(layout, "package", monitor, installed_copy=True)))
        failed |= {Part.KERNELS} if results[-1].verdict is Verdict.FAILED else set()
    return Report(None, torch, tuple(results), failed_parts=frozenset(failed), notes=tuple(notes))


def _loading(probed: Probed) -> BackendResult:
    if probed.fault:
        return BackendResult(OWN_MMA.name, OWN_MMA.label, Verdict.FAILED, probed.fault)
    detail = _("It is installed and loads, but it needs an NVIDIA graphics card to run.")
    return BackendResult(OWN_MMA.name, OWN_MMA.label, Verdict.UNAVAILABLE, detail)


def _on_the_gpu(machine: Machine, layout: Layout, baseline: Probed, monitor: Monitor) -> Report:
    gpu, torch = baseline.fingerprint["gpu"], baseline.fingerprint["torch"]
    results = {BASELINE.name: judging.judge(BASELINE, baseline)}
    if results[BASELINE.name].verdict is Verdict.FAILED:  # then nothing else can be judged fairly
        return Report(gpu, torch, tuple(results.values()), failed_parts=frozenset({Part.TORCH}))

    rivals, notes = rivals_on(machine), []
    if _has_other_kernels(machine):
        rivals = [backend for backend in rivals if not backend.is_ours]
        notes.append(_(_OTHER_KERNELS))
    probes = {BASELINE.name: baseline}
    for done, backend in enumerate(rivals, 1):
        monitor.emit(Progress(backend.label, done, len(rivals) + 1))
        probes[backend.name] = run_probe(layout, backend.name, monitor, installed_copy=backend.is_ours)
        results[backend.name] = judging.judge(backend, probes[backend.name])
    triton = None
    if machine.packages.keys() & {"triton", "triton-windows"}:
        monitor.emit(Progress("Triton", len(rivals) + 1, len(rivals) + 1))
        triton = judging.judge_triton(run_probe(layout, "triton", monitor))

    failed = {Part.TRITON, Part.HEADERS} if triton and not triton.passed else set()
    for backend, part in (SAGE, Part.SAGE), (OWN_MMA, Part.KERNELS):
        if backend.name in results and results[backend.name].verdict is Verdict.FAILED:
            failed.add(part)
    usable = {name: probes[name] for name in probes if results[name].verdict in (Verdict.PASSED, Verdict.LIMITED)}
    if machine.node_version or KERNELS in machine.packages:  # a folder with nothing of ours is left as it is
        write_state_file(layout, judging.PROFILE_FILE, judging.profile(baseline.fingerprint, usable))
    races = judging.races(usable)
    return Report(gpu, torch, tuple(results.values()), triton, races, None, frozenset(failed), tuple(notes))


def _has_other_kernels(machine: Machine) -> bool:
    return machine.packages.get(KERNELS) not in (None, bundled_wheel(KERNELS).version)


def _with_dependants(failed: frozenset[Part], machine: Machine) -> frozenset[Part]:
    if Part.KERNELS not in failed:
        return failed
    return failed | {Part.NODE} | ({Part.SAGE} if SAGE_STAND_IN in machine.packages else set())
