"""From a log to its causes, root cause first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from app.core.i18n import _
from app.core.machine import Gpu, Machine
from app.core.privacy import names_in_paths
from app.doctor.causes import CauseKind, Finding, causes, finding, root_first
from app.doctor.clues import Clues, error_text
from app.doctor.logs import banner as banners
from app.doctor.logs import failures as failure_lines
from app.doctor.logs import jobs, series
from app.doctor.logs.banner import Banner, read_banner
from app.doctor.logs.failures import Failures, find_failures
from app.doctor.logs.lines import Line
from app.doctor.logs.log import Log
from app.doctor.logs.meant import SWITCHED_OFF, asserted
from app.doctor.logs.order import Order, order_of_above
from app.doctor.logs.phrases import plain
from app.doctor.logs.reflow import unflattened
from app.doctor.logs.runs import Run, last_run
from app.doctor.logs.told import ROUTINE, introduces_a_log, is_prose, told_lines
from app.doctor.outcome import Outcome
from app.doctor.owners import OwnerKind, blame
from app.doctor.signs import Sighting, Sign, sightings, signs
from app.doctor.suspects import is_an_error
from app.doctor.symptoms import Symptom, doubt_after_black, slowness, symptom_of, symptom_of_complaint, symptom_told
from app.doctor.unknown import UnknownError
from app.resolver.fit import causes_in_versions
from app.resolver.rules import Rules

_UNKNOWN_SHOWN = 5
_SAME_ERROR_LINES = 8
_LATEST = 200
_QUOTED = 30
_OF_THE_STACK = re.compile(r"sageattention|sageattn|sage_func|sage attention|/triton/|_inductor")
_HIJACKERS = re.compile(r"custom_nodes/[^/]*(trellis|3d-pack)")
_JOB_FAILS = re.compile(r"exception (during|message)|error occurred when|fatal (python|exception)")
_CARRIES_ON = re.compile(r"output will be ignored|using pytorch attention instead|requested to load")
_PACK_FAILS = re.compile(r"import failed|module for custom nodes|in load_custom_node")
_OF_LOADING = re.compile(
    r"import fail|(fail\w*|not|n't|unable) (to )?(import(?! name)|install)|\b(log|console) (says|shows)"
    r"|\bnodes?\b.{0,40}\b(missing|load|found|show|appear|work)(s|ed|ing)?\b|(missing|find|load)\b.{0,40}\bnodes?\b"
    r"|\bsage|triton|xformers|flash|nunchaku"
)
_A_SENTENCE = re.compile(r"(# )?([a-z]([\w.'-]*|t/s),? ){2,}\S+")
_LACKS_A_PACKAGE = {"sage-not-installed", "triton-not-installed"}


@dataclass(frozen=True)
class Reading:
    causes: tuple[Finding, ...]
    unknown: tuple[UnknownError, ...]
    machine: Machine
    """As far as the log tells."""
    doubt: str | None = None
    """Why the log does not show a healthy ComfyUI, even apart from its errors."""
    unknown_leads: bool = False
    """Whether an unknown error stopped the user, and not any of the causes."""
    has_started: bool = False
    """Whether ComfyUI got through its start."""
    suspects: tuple[str, ...] = ()
    """The modules and nodes that its errors name, the likeliest first."""
    notes: tuple[str, ...] = ()
    user_names: tuple[str, ...] = ()
    """Those that its paths give away."""
    has_failed: bool = False
    """Whether there is an error that the start did not outlive."""
    has_worked: bool = False
    """Whether a job has succeeded."""
    symptom: Symptom | None = None
    clues: Clues = field(default_factory=Clues)


def read_log(blocks: Iterable[list[Line]], rules: Rules, card: Gpu | None = None, *, is_given: bool = False) -> Reading:
    """Only a log that `is_given` by the user may hold the user's own words."""
    phrases = [*signs(), *banners.PHRASES, *failure_lines.PHRASES, *jobs.PHRASES, *series.PHRASES]
    run = last_run(map(unflattened, blocks), phrases)
    reading = _read_with_above(run, rules, card)
    return _with_words(reading, told_lines([*run.above, *run.lines])) if is_given else reading


def _with_words(reading: Reading, told: list[str]) -> Reading:
    """What the user wrote names the symptom, unless the log shows a failure."""
    symptom, words, error = reading.symptom, asserted(told), reading.clues.error
    flags = SWITCHED_OFF.findall(" ".join(told))
    printed = "\n".join([*(line for line in reading.clues.run.split("\n") if line not in told), *flags])
    # Nobody writes to the doctor, without so much as a log, to say that all is well.
    shows_a_run = any(map(ROUTINE.search, printed.split("\n")))
    has_a_log = bool(reading.causes) or shows_a_run
    is_written = is_prose(words) or words.endswith("?") or _A_SENTENCE.match(words) is not None
    is_a_complaint = is_written and not (has_a_log or reading.has_started)
    is_a_complaint |= symptom is None and not reading.unknown and introduces_a_log(told)
    named = _named_in(words, has_started=reading.has_started)
    named = named or (symptom_of_complaint(words) if is_a_complaint else None)
    # An error that was pasted without its run was picked out on purpose.
    is_aside = named is not None and shows_a_run and _is_about_something_else(reading, named, words)
    if named and (symptom in (None, Symptom.SLOW) or (is_aside and symptom is Symptom.CRASH)):
        faults = [plain(each.evidence)[:_QUOTED] for each in reading.causes if each.kind.is_fault]
        words_lead = not any(fault in words for fault in faults) if is_aside else not (error or faults)
        clues = Clues("" if words_lead else error, printed, words, words_lead)
        return replace(reading, symptom=named, clues=clues, unknown_leads=reading.unknown_leads and not is_aside)
    return replace(reading, clues=Clues(error, printed, words))


def _named_in(words: str, *, has_started: bool) -> Symptom | None:
    """The first line says what a report is about. A quoted error outranks a "slow" or a "noise" further down."""
    title, named = words.partition("\n")[0], symptom_told(words)
    if has_started or (named and symptom_told(title) == named):
        return named
    return Symptom.CRASH if is_an_error(words, telling=bool(named)) else named


def _is_about_something_else(reading: Reading, named: Symptom, words: str) -> bool:
    """Most logs have a pack that does not load or an output that is left out, and few people write about that."""
    if _JOB_FAILS.search(reading.clues.run):
        return False
    only_packs = _PACK_FAILS.search(reading.clues.error) is not None
    if named is not Symptom.CRASH:
        return reading.has_started or only_packs
    is_quoted = any(plain(each.evidence)[-_QUOTED:] in words for each in reading.unknown[:1])
    is_outlived = not reading.has_failed if reading.has_started else only_packs
    return is_outlived and not (is_quoted or _OF_LOADING.search(words))


def _read_with_above(run: Run, rules: Rules, card: Gpu | None) -> Reading:
    reading = _read_run(run, rules, card)
    # An install is no error of a run, and `_read_run` knows when it still matters.
    if not run.above or any(each.sign.lasting for each in sightings(Log(run.above), frozenset())):
        return reading
    # Read as one more job, it is judged with all that the start tells of the machine.
    as_a_job = [*run.lines, (run.above[0][0], "got prompt"), *run.above]
    return _with_error_above(run, reading, _read_run(replace(run, lines=as_a_job), rules, card))


def _with_error_above(run: Run, own: Reading, whole: Reading) -> Reading:
    """Adds an error from above the start to the run's `own` reading, or only mentions it if it is an old one."""
    known = {each.id for each in own.causes} | {each.evidence for each in own.unknown}
    problems = [each for each in whole.causes if each.kind is not CauseKind.HARMLESS and each.id not in known]
    unknown = [each for each in whole.unknown if each.evidence not in known]
    numbers = {number for number, _text in run.above}
    errors: list[Finding | UnknownError] = [*problems, *unknown]
    error = next((each for each in errors if each.line in numbers), errors[0] if errors and whole.has_failed else None)
    if error is None:
        return own
    number, order = error.line if error.line in numbers else max(numbers), order_of_above(run)
    if order is Order.BEFORE or (order is Order.UNKNOWN and own.has_worked):
        old = _("The error in line {number} seems to be from an earlier run, so it does not count: {text}")
        notes = (*own.notes, old.format(number=number, text=error.evidence))
        return replace(own, notes=notes, user_names=whole.user_names)
    doubt = _(
        "The error in line {number} stands above ComfyUI's start, so it may be from an earlier run. "
        "If it has not happened since, ignore it."
    )
    notes = (*own.notes, doubt.format(number=number)) if order is Order.UNKNOWN else own.notes
    if not own.has_failed:
        return replace(whole, notes=notes, has_started=own.has_started)
    return replace(
        own,
        causes=root_first(own.causes, problems),
        unknown=(*own.unknown, *unknown)[:_UNKNOWN_SHOWN],
        notes=notes,
        user_names=whole.user_names,
    )


def _read_run(run: Run, rules: Rules, card: Gpu | None) -> Reading:
    log, earlier = Log(run.lines), Log(run.earlier)
    found = find_failures(log)
    banner = read_banner(log, earlier, found.errors, rules, card)
    seen = list(sightings(log, banner.facts))
    suspect = [each.position for each in seen if each.sign.suspect]
    understood = {at for each in seen if not _is_trouble(each) for at in each.positions} | found.ignored
    for position in understood.intersection(found.errors):
        understood.update(range(min(log.trace(position), default=position + 1) - 1, position))
    trouble = sorted({*found.every} - understood | {each.position for each in seen if _is_trouble(each)})
    outcome = Outcome.of(log, trouble)

    # What a start has found wrong stays wrong while ComfyUI runs, even if the jobs do without it.
    seen = [each for each in seen if _still_counts(each, outcome)]
    errors, complaints = (
        [at for at in lines if at >= outcome.cured_before] for lines in (found.errors, found.complaints)
    )
    failures = Failures(errors, complaints)
    if any(each.sign.cause in _LACKS_A_PACKAGE for each in seen):
        seen += [each for each in sightings(earlier, banner.facts, log) if each.sign.lasting]
    seen += _by_versions(log, failures, banner, [each for each in seen if not each.sign.weak])
    seen = _without_outranked(log, failures, seen, banner, outcome)

    standing = sorted(_root_causes(seen), key=lambda each: _urgency(each, log, failures))
    findings = root_first(_finding(each, log, banner) for each in standing)
    unexplained = sorted(_unexplained(log, failures, seen), key=lambda at: (log.job_of(at), _ended_a_job(log, at)))
    explained = [each.position for each in _faults(standing) if each.log is log]
    fatal = [at for at in explained if not _is_survived(log, at, unexplained)]
    expired = [at for at in trouble if at < outcome.cured_before and at not in explained]
    stopping = sorted(at for at in (*explained, *unexplained) if not outcome.is_in_the_start(at))
    slow = list(slowness(log, is_card_old="old-card" in banner.facts))
    symptom = symptom_of(outcome, stopping, is_slow=bool(slow))
    if symptom is Symptom.SLOW:
        findings = root_first(slow, (each for each in findings if not _is_told_by(each, slow)))
    return Reading(
        findings,
        _unknown(log, unexplained),
        banner.machine,
        outcome.doubt(suspect, understood) or doubt_after_black(log),
        unknown_leads=bool(unexplained) and _stops_later(log, outcome, unexplained[-1], fatal),
        has_started=outcome.started is not None or "got prompt" in log.text,
        suspects=tuple(
            dict.fromkeys(name for at in failures.every[::-1][:_UNKNOWN_SHOWN] for name in blame(log, at).suspects)
        ),
        notes=_expired_note(log, [at for at in expired if at in found.errors] or expired),
        user_names=names_in_paths("\n".join(text for _number, text in (*run.earlier, *run.lines))),
        has_failed=any(not outcome.is_in_the_start(at) for at in (*failures.errors, *explained)),
        has_worked=any(job.did_work for job in outcome.good_jobs),
        symptom=symptom,
        clues=Clues(error_text(log, unexplained[-1]) if unexplained else "", log.text),
    )


def _is_told_by(notice: Finding, slow: list[Finding]) -> bool:
    return notice.kind is CauseKind.HARMLESS and any(notice.line == each.line for each in slow)


def _is_trouble(sighting: Sighting) -> bool:
    sign = sighting.sign
    return sign.suspect or bool(sign.cause and not sign.weak and causes()[sign.cause].kind is not CauseKind.HARMLESS)


def _still_counts(sighting: Sighting, outcome: Outcome) -> bool:
    position = sighting.position
    return position >= outcome.cured_before or outcome.is_in_the_start(position) or not _is_trouble(sighting)


def _expired_note(log: Log, expired: list[int]) -> tuple[str, ...]:
    text = _("Jobs have succeeded since the error in line {number}, so it no longer counts: {text}")
    return tuple(text.format(number=log.number(at), text=log.quote(at)) for at in expired[-1:])


def _stops_later(log: Log, outcome: Outcome, unknown: int, explained: list[int]) -> bool:
    """Whether the unknown error is in a later job than every known fault, or else ended a start that outlived them."""
    if not explained:
        return True
    if job := log.job_of(unknown):
        return job > max(map(log.job_of, explained))
    return outcome.started is None and unknown > max(explained) + _SAME_ERROR_LINES


def _without_outranked(
    log: Log, failures: Failures, seen: list[Sighting], banner: Banner, outcome: Outcome
) -> list[Sighting]:
    """Drops the weak and the broad signs where something better is known."""
    strong = [each for each in seen if not each.sign.weak]
    errors = _unexplained(log, failures, strong)
    is_anothers = bool(errors) and not any(each.sign.weak and each.sign.cause in _LACKS_A_PACKAGE for each in seen)
    if _faults(strong) or "job-finished" in banner.facts or (is_anothers and blame(log, errors[-1]).sage is False):
        # A fault that the start outlived does not say why ComfyUI closed later.
        is_outlived = all(outcome.is_in_the_start(each.position) for each in _faults(strong))
        closed = [each for each in seen if each.sign.cause == "closed-while-loading" and is_outlived]
        seen = [*strong, *(closed if _faults(strong) else ())]
    specific = {log.job_of(each.position) for each in _faults(seen) if each.log is log and not each.sign.broad}
    seen = [
        replace(each, sign=Sign(None)) if each.sign.broad and log.job_of(each.position) in specific else each
        for each in seen
    ]
    return [_blaming_the_card(each) for each in seen] if banner.card_is_unsupported else seen


def _root_causes(seen: list[Sighting]) -> list[Sighting]:
    present = {each.sign.cause for each in seen}
    return [
        each
        for each in seen
        if each.sign.cause and present.isdisjoint((*each.sign.yields_to, *causes()[each.sign.cause].yields_to))
    ]


def _faults(seen: Iterable[Sighting]) -> list[Sighting]:
    return [each for each in seen if each.sign.cause and causes()[each.sign.cause].kind.is_fault]


def _by_versions(log: Log, failures: Failures, banner: Banner, seen: list[Sighting]) -> Iterator[Sighting]:
    """Versions that do not fit count only where they can explain what happened: many such pairs do run."""
    ours = [
        position
        for position in _unexplained(log, failures, [each for each in seen if each.sign.cause != "silent-fallback"])
        if any(_OF_THE_STACK.search(log.plain[at]) for at in (position, *log.trace(position)))
    ]
    if ours and banner.card_is_unsupported:
        yield Sighting(Sign("gpu-unsupported"), log, ours[0])
    only_a_list = "got prompt" not in log.text and "starting server" not in log.text and not failures.errors
    for cause, package in causes_in_versions(banner.machine, banner.target):
        source, position = banner.places[package]
        if cause == "torch-cpu-build":
            counts = source is log and "cpu-wanted" not in banner.facts and "+cpu" in banner.machine.packages["torch"]
        elif cause == "triton-duplicate":
            counts = source is log or any("triton" in log.plain[at] for at in failures.errors)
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


def _urgency(sighting: Sighting, log: Log, failures: Failures) -> tuple[int, int, int]:
    """What stopped the last job comes before older errors, and those before a complaint at start-up."""
    assert sighting.sign.cause
    if sighting.log is not log or causes()[sighting.sign.cause].kind is CauseKind.HARMLESS:
        return 0, 0, sighting.position
    fatal = any(abs(sighting.position - at) <= 1 for at in failures.errors)
    in_a_job = log.job_of(sighting.position)
    return -in_a_job, 0 if in_a_job or fatal else 1, sighting.position


def _finding(sighting: Sighting, run: Log, banner: Banner) -> Finding:
    cause, log, position = sighting.sign.cause, sighting.log, sighting.position
    assert cause
    found = finding(cause, log.quote(position, sighting.last), log.number(position))
    if cause == "sdpa-hijacked":
        found = replace(found, node=next((blame(run, at).node for at, _match in run.matches(_HIJACKERS)), None))
    elif causes()[cause].names_owner:
        blamed = blame(log, position)
        found = replace(found, node=blamed.node, package=blamed.owner if blamed.kind is OwnerKind.PACKAGE else None)
    advice = _(sighting.sign.advice) if sighting.sign.advice else found.advice
    found = replace(found, advice=advice, flags=(*sighting.sign.flags, *found.flags))
    return found.for_other_maker() if "other-maker" in banner.facts else found


def _unexplained(log: Log, failures: Failures, seen: list[Sighting]) -> list[int]:
    """The errors that no sighting accounts for, and the first complaint of each job or start that has no error."""
    here = [each for each in seen if each.log is log]
    faults = {each.position for each in _faults(here) if not _is_survived(log, each.position, failures.errors)}
    faulty_jobs = {log.job_of(position) for position in faults}
    never_started = "starting server" not in log.text and "got prompt" not in log.text
    is_basic = any(causes()[each.sign.cause or ""].basic for each in _faults(seen))
    known = {
        at for each in here if each.sign.cause != "silent-fallback" and not each.sign.suspect for at in each.positions
    }

    def explained(position: int) -> bool:
        job = log.job_of(position)
        nearby = faults.intersection(range(position - _SAME_ERROR_LINES, position + _SAME_ERROR_LINES))
        if position in known or job in map(log.job_of, nearby):
            return True
        return job in faulty_jobs if job else never_started and is_basic

    errors = [position for position in failures.errors[-_LATEST:] if not explained(position)]
    accounted = faulty_jobs | set(map(log.job_of, errors))
    complaints: dict[tuple[int, str], int] = {}
    for position in failures.complaints[-_LATEST:]:
        if log.job_of(position) not in accounted and not explained(position):
            failed_node = log.plain[position] if "(import failed)" in log.plain[position] else ""
            complaints.setdefault((log.job_of(position), failed_node), position)
    return sorted((*errors, *complaints.values()))


def _ended_a_job(log: Log, position: int) -> bool:
    """Such an error leads, since the server and the Manager go on printing their own after it."""
    return log.job_of(position) > 0 and any("/execution.py" in log.plain[at] for at in log.trace(position))


def _is_survived(log: Log, fault: int, errors: list[int]) -> bool:
    """Whether ComfyUI carried on after this fault, and one of the errors ended the job."""
    of_the_job = (at for at in errors[:-_LATEST:-1] if log.job_of(at) == log.job_of(fault))
    end = next((at for at in of_the_job if _ended_a_job(log, at)), None)
    if end is None or "cuda error" in log.plain[end]:  # once the card has failed, so does every later call
        return False
    is_the_servers = any("/web_protocol.py" in log.plain[at] for at in log.trace(fault))
    return is_the_servers or any(map(_CARRIES_ON.search, log.plain[fault:end]))


def _unknown(log: Log, unexplained: list[int]) -> tuple[UnknownError, ...]:
    """The latest first. An error that is printed as a heading and again below its traceback is one."""
    found: list[UnknownError] = []
    for position in reversed(unexplained):
        text = log.quote(position)
        message = re.sub(r"^.*?(processing ?!!!|Message:\**)", "", text).strip()
        if len(found) < _UNKNOWN_SHOWN and not any(message in other.evidence for other in found):
            found.append(UnknownError.of(text, log.number(position), blame(log, position)))
    return tuple(found)
