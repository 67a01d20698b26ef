"""From a log to its causes, root cause first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from app.core.machine import Gpu, Machine
from app.doctor.causes import CauseKind, Finding, causes, finding, root_first
from app.doctor.logs import banner as banners
from app.doctor.logs.banner import Banner, read_banner
from app.doctor.logs.lines import Line
from app.doctor.logs.log import Log
from app.doctor.logs.runs import last_run
from app.doctor.signs import Sighting, Sign, sightings, signs
from app.resolver.fit import causes_in_versions
from app.resolver.rules import Rules

_UNKNOWN_SHOWN = 5
_SAME_ERROR_LINES = 8
_FAILURE_PHRASES = ("Exception during processing", "Traceback (most recent call last)", "Fatal Python error")
_OF_THE_STACK = re.compile(r"sageattention|sageattn|sage_func|sage attention|/triton/|_inductor")
_NODE_FOLDER = re.compile(r"custom_nodes[\\/]+([^\\/\"':]+)")
_HIJACKERS = re.compile(r"custom_nodes/[^/]*(trellis|3d-pack)")
_LACKS_A_PACKAGE = {"sage-not-installed", "triton-not-installed"}


@dataclass(frozen=True)
class UnknownError:
    evidence: str
    line: int


@dataclass(frozen=True)
class Reading:
    causes: tuple[Finding, ...]
    unknown: tuple[UnknownError, ...]
    machine: Machine
    """As far as the log tells."""


def read_log(blocks: Iterable[list[Line]], rules: Rules, card: Gpu | None = None) -> Reading:
    run = last_run(blocks, [*signs(), *banners.PHRASES, *_FAILURE_PHRASES])
    log, earlier = Log(run.lines), Log(run.earlier)
    banner = read_banner(log, earlier, rules, card)
    seen = list(sightings(log, banner.facts))
    if any(each.sign.cause in _LACKS_A_PACKAGE for each in seen):
        seen += [each for each in sightings(earlier, banner.facts, log) if each.sign.lasting]
    seen += _by_versions(log, banner, [each for each in seen if not each.sign.weak])
    if _faults(each for each in seen if not each.sign.weak) or "job-finished" in banner.facts:
        seen = [each for each in seen if not each.sign.weak]
    if banner.card_is_unsupported:
        seen = [_blaming_the_card(each) for each in seen]

    present = {each.sign.cause for each in seen}
    standing = [
        each
        for each in seen
        if each.sign.cause and present.isdisjoint((*each.sign.yields_to, *causes()[each.sign.cause].yields_to))
    ]
    standing.sort(key=lambda each: _urgency(each, log))
    findings = (_finding(each, log) for each in standing)
    return Reading(root_first(findings), _unknown(log, seen), banner.machine)


def _faults(seen: Iterable[Sighting]) -> list[Sighting]:
    return [each for each in seen if each.sign.cause and causes()[each.sign.cause].kind.is_fault]


def _by_versions(log: Log, banner: Banner, seen: list[Sighting]) -> Iterator[Sighting]:
    """Versions that do not fit count only where they can explain what happened: many such pairs do run."""
    ours = [
        position
        for position in _unexplained(log, [each for each in seen if each.sign.cause != "silent-fallback"])
        if any(_OF_THE_STACK.search(log.plain[at]) for at in (position, *log.trace(position)))
    ]
    if ours and banner.card_is_unsupported:
        yield Sighting(Sign("gpu-unsupported"), log, ours[0])
    only_a_list = "got prompt" not in log.text and "starting server" not in log.text and not log.failures
    for cause, package in causes_in_versions(banner.machine, banner.target):
        source, position = banner.places[package]
        if cause == "torch-cpu-build":
            counts = source is log and "cpu-wanted" not in banner.facts and "+cpu" in banner.machine.packages["torch"]
        elif cause == "triton-duplicate":
            counts = source is log or any("triton" in log.plain[at] for at in log.failures)
        elif package == "torch":
            # Some builds hold code for more old cards than the rules promise.
            got_further = "100%|" in log.text or ("old-card" in banner.facts and bool(ours or _faults(seen)))
            counts = source is log and "job-finished" not in banner.facts and not got_further
        else:
            counts = bool(ours) or (only_a_list and not _faults(seen))
        if counts:
            yield Sighting(Sign(cause), source, position)
            yield from (Sighting(Sign(None), log, at) for at in ours)


def _blaming_the_card(sighting: Sighting) -> Sighting:
    if sighting.sign.cause and causes()[sighting.sign.cause].needs_card:
        return replace(sighting, sign=Sign("gpu-unsupported"))
    return sighting


def _urgency(sighting: Sighting, log: Log) -> tuple[int, int, int]:
    """What stopped the last job comes before older errors, and those before a complaint at start-up."""
    assert sighting.sign.cause
    if sighting.log is not log or causes()[sighting.sign.cause].kind is CauseKind.HARMLESS:
        return 0, 0, sighting.position
    fatal = any(abs(sighting.position - at) <= 1 for at in log.failures)
    in_a_job = log.job_of(sighting.position)
    return -in_a_job, 0 if in_a_job or fatal else 1, sighting.position


def _finding(sighting: Sighting, run: Log) -> Finding:
    cause, log, position = sighting.sign.cause, sighting.log, sighting.position
    assert cause
    suspects: list[int] = []
    if cause == "sdpa-hijacked":
        suspects = [at for at, _match in run.matches(_HIJACKERS)]
    elif cause == "node-sage-incompatible":
        suspects = log.trace(position)[::-1]
    node = next((match[1].strip() for at in suspects if (match := _NODE_FOLDER.search(log.original(at)))), None)
    return finding(cause, log.quote(position, sighting.last), log.number(position), node)


def _unexplained(log: Log, seen: list[Sighting]) -> list[int]:
    here = [each for each in seen if each.log is log]
    faults = {each.position for each in _faults(here)}
    jobs = {log.job_of(position) for position in faults}
    never_started = "starting server" not in log.text and "got prompt" not in log.text
    is_basic = any(causes()[each.sign.cause or ""].basic for each in _faults(seen))
    known = {each.position for each in here if each.sign.cause != "silent-fallback"}

    def explained(position: int) -> bool:
        if position in known or not faults.isdisjoint(
            range(position - _SAME_ERROR_LINES, position + _SAME_ERROR_LINES)
        ):
            return True
        job = log.job_of(position)
        return job in jobs if job else never_started and is_basic

    return [position for position in log.failures[-200:] if not explained(position)]


def _unknown(log: Log, seen: list[Sighting]) -> tuple[UnknownError, ...]:
    """The latest first. An error that is printed as a heading and again below its traceback is one."""
    found: list[UnknownError] = []
    for position in reversed(_unexplained(log, seen)):
        text = log.quote(position)
        message = re.sub(r"^.*?(processing ?!!!|Message:\**)", "", text).strip()
        if len(found) < _UNKNOWN_SHOWN and not any(message in other.evidence for other in found):
            found.append(UnknownError(text, log.number(position)))
    return tuple(found)
