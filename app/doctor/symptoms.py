"""What went wrong for the user, whatever its cause: ComfyUI or a job crashed, the result was black, or it was slow."""

import re
from collections.abc import Iterator
from enum import StrEnum

from app.core.i18n import _
from app.doctor.causes import Finding, finding
from app.doctor.logs.log import Log
from app.doctor.logs.series import EVIDENCE, job_series
from app.doctor.logs.told import ENDED
from app.doctor.outcome import Outcome
from app.timeline.advice import OLD_TORCH, advice

_BLACK = re.compile(
    r"invalid value encountered in cast|contains \(near\) nan|the model gave nan or infinity|the first nan came from"
    r"|nansexception|tensor with all nans|black (image|output|frames?) (detected|will be)"
)
_READS_A_FILE = re.compile(r"model_type \w|model weight dtype|load device: ")
_NOT_MEANT = re.compile(r"(?m)^.*warning\W*:.*|(might|may|will) (\w+ ){0,3}slow\w*|(high|low).noise|slow(?=.?mo)")
_ENDED_UNASKED = re.compile(r"press any key|>pause$|^killed$|segmentation fault|core dumped|exited with code [1-9]")


class Symptom(StrEnum):
    CRASH = "crash"
    BLACK = "black"
    SLOW = "slow"

    @property
    def headline(self) -> str:
        headlines = _("ComfyUI crashed"), _("The result is black or noisy"), _("The job is slow")
        return dict(zip(Symptom, headlines, strict=True))[self]


_RESULT = r"(image|picture|output|video|frame|result|square|preview|generation|render)s?"
_STUCK = re.compile(r"\bstuck|\bhang(s|ing)?\b|freez|frozen|\bstall|卡住|卡在|卡死")
_AN_ERROR = re.compile(r"(reports?|gives?|throws?|with) (\w+ ){0,2}error|\w(error|exception): |报错")
_WORDS_OF = {
    Symptom.BLACK: re.compile(
        rf"(black|blank|gr[ae]y|green|brown|white|corrupt\w*|broken|weird|strange|bad|wrong|awful|poor) {_RESULT}"
        rf"|{_RESULT}\b[^.\n]{{0,40}}\bblack\b(?![ -](window|forest|console))"
        r"|black screen|\bnans?\b|(?<!screen )(?<!monitor )(?<!display )"
        r"\b(is|are|out|turn\w*|go\w*|all|just|only|pure|solid|always|\w+ly) (black|blank|gr[ae]y|green)\b"
        r"|\bnois[ey]\b|\bstatic\b(?![/_])|garbled|garbage|artifact|distort|pixel(at| sal)|\bblur|mosaic|oversaturat"
        r"|flicker|washed.out|colou?rs? (shift|chang)|black (block|bar|patch|spot|line)"
        r"|grainy|gibberish|\btint(ed)?\b|\bhue\b|colou?r cast|deformed|\bghost|overexposed|\bburne?[dt]\b"
        rf"|(bad|poor|low|worse|degraded) quality|quality (\w+ )?(drop|loss|degrad|worse)|{_RESULT} black"
        rf"|{_RESULT} (\w+ ){{0,3}}(wrong|different|corrupt|weird|messy|terrible|worse|doesn't look)"
        r"|(ignor\w+|(not|n't) follow\w*) (the |my )?(prompt|reference|input|start)|\bno effect"
        rf"|{_RESULT}\b.{{0,40}}(not (as|what i) expected|incorrect|unexpected|nothing like)"
        r"|glitch|jumbled|deep.fried|washed|muffled|crackl|(lines|stripes|dots|bands|shadows) (appear|on |in |and )"
        r"|黑[图圖屏色块]|[全是变](黑|灰|花(?![了费]))|噪|花屏|糊|[杂乱]音|伪影|色[差偏]|偏色|闪烁|马赛克|条纹|真っ黒|ノイズ|검은|노이즈|ч[её]рн|schwarz|\bnoire?s?\b|\bnegr[ao]|\bpret[ao]"
    ),
    Symptom.SLOW: re.compile(
        rf"\bslo+w|(spill|overflow|us)\w* (\w+ ){{0,3}}shared (gpu |video )?memory|{_STUCK.pattern}"
        r"|\b(to|now|only|at) ~?[\d.]+ ?(s|sec\w*)/it|\b(doubled|tripled)\b"
        r"|\bre-?load(s|ing) (the )?model|models? re-?load"
        r"|went (up )?(from|to) \d+ ?(s|sec\w*|min\w*)\b|gpu (usage|util\w*) (\w+ ){0,2}(only|low|[0-3]?\d ?%)"
        r"|(tak\w+|took) (\w+ ){0,3}(long|forever|ages|hours?|min|much time)"
        r"|(speed|performance) (\w+ )?(drop|regress|degrad|decreas|loss|issue)"
        r"|times? (\w+ )?(increas|doubl|by \w+ times)"
        r"|(\dx|times) (longer|more time|as long)|\blag(s|gy|ging)\b|sluggish|low gpu (usage|util)"
        r"|(\bno|not|n't|any|without) (\w+ ){0,3}(speed.?up|acceleration|faster|speed (diff|gain|boost|improv|incr))"
        r"|(not|n't) us(e|ing) (my |the )?gpu|gpu (is )?not (being )?used|(uses|run(s|ning) on) (only )?(my |the )?cpu"
        r"|(becom\w+|gets?|much|way|far) longer|(long|huge) delays?|half (the|as) (speed|fast)|(in|for) hours"
        r"|acceleration\b[^.\n]{0,60}\bfail"
        r"|same speed|慢|卡顿|没有?(加速|提速)|[很太好]久|遅い|느[리려림]|медлен|langsam|\blent[aeo]?\b"
    ),
    Symptom.CRASH: re.compile(rf"{ENDED.pattern}|\w(error|exception): |\booms?\b|out of (memory|v?ram)|爆[显内]存"),
}
_FAILS = re.compile(
    r"error|exception|\bfail(s|ed|ing|ure)?\b|\bmissing\b|\bbroke|\bbreak(s|ing)|\bstop(s|ped) (work|here|at)|disappear"
    r"|(not|n['´]t|\b(ca|wo|do|does)nt|unable to|no longer) (\w+ )?"
    r"(start|launch|open|load|work|run|install|move|show|display|appear|recogni[sz]|connect|update|import|save|find|use)"
    r"|报错|報錯|错误|无法|失败|[用行]不了|不能[用运使]|打不开|找不到|エラー|오류|ошибк|fehler|erreur|\berro\b"
)
"""People say this of any trouble, so it yields to words that say which."""
_TOPICS = {
    Symptom.SLOW: re.compile(r"\bspeed\b|performance|\d ?(s/it|it/s)|(generation|inference) times?\b|速度|耗时|分钟"),
    Symptom.BLACK: re.compile(
        rf"(generat|render|output|result)\w* (image|picture|video|audio)|\A[^\n]*\b(results?|outputs?|quality)\b"
        rf"|{_RESULT} (i (\w+ )?(get|got|obtain)|looks?\b|c[ao]mes? out)|效果|结果|画[面质]|[生出]图|生成的|输出的"
    ),
}
"""The words for a slow job or a spoilt result are endless, so where nothing failed, the topic tells which it is."""
_NO_RESULT = re.compile(
    r"error|exception|\bfail|\bsav(e|ing)|folder|\bno (out|res)|\b(can|un)(not|'t|able)|报错|无法|失败"
    r"|(not|n't) (load|show|start|open|appear|connect)"
    r"|\bmissing\b(?!\?)|\bv?ram\b.{0,40}(leak|releas|free|clear|full|fill|grow)|memory"
)
_SUBJECTS = {
    Symptom.SLOW: re.compile(r"\b(s/it|it/s|minutes|hours|times|long|gpu\b.{0,12}\d ?%)"),
    Symptom.BLACK: re.compile(rf"\b({_RESULT}|faces?|colou?rs?)\b"),
}
"""Weaker still, so they count only in what is known to be a complaint."""
_TROUBLE = re.compile(r"\b(problem|issue|bug|wrong|trouble|gone)\b|after (\S+ ){0,2}up(dat|grad)|问题|問題")


def symptom_of(outcome: Outcome, failures: list[int], *, is_slow: bool) -> Symptom | None:
    """`failures` are the errors that still count. Black comes first, as NaN may end a job in its saver."""
    log, last_job = outcome.log, outcome.jobs[-1] if outcome.jobs else None
    since = last_job.first if last_job and last_job.did_work else outcome.cured_before
    black = [at for at, _match in log.matches(_BLACK) if at >= since]
    if black and all(log.job_of(at) <= log.job_of(black[-1]) for at in failures):
        return Symptom.BLACK
    raised = [first for first, _last in log.find("Exception during processing")]
    if last_job and not last_job.holds_any(raised) and last_job.did_work:  # it came to its end in spite of them
        failures = [at for at in failures if at > last_job.last]
    was_stopped = "stopped server" in log.text
    if failures or (not was_stopped and any(map(_ENDED_UNASKED.search, log.plain[-3:]))):
        return Symptom.CRASH
    return Symptom.SLOW if is_slow else None


def symptom_told(words: str) -> Symptom | None:
    """The first that the user names. A stuck job is a slow one, and a picture that is spoilt counts as black."""
    words = _NOT_MEANT.sub("", words)
    if ENDED.search(words) or _AN_ERROR.search(words):  # to its user, a job that has ended looks stuck
        words = _STUCK.sub("", words)
    if named := _named_first(_WORDS_OF, words):
        return named
    if not _NO_RESULT.search(words) and (topic := _named_first(_TOPICS, words)):
        return topic
    return Symptom.CRASH if _FAILS.search(words) or _TROUBLE.search(words) else None


def symptom_of_complaint(words: str) -> Symptom:
    """For a complaint that names none: by what its first line is about."""
    subject = None if _NO_RESULT.search(words) else _named_first(_SUBJECTS, words.partition("\n")[0])
    return subject or Symptom.CRASH


def _named_first(patterns: dict[Symptom, re.Pattern[str]], words: str) -> Symptom | None:
    named = [(match.start(), symptom) for symptom, pattern in patterns.items() if (match := pattern.search(words))]
    return min(named)[1] if named else None


def shows_nan(text: str) -> bool:
    return _BLACK.search(text) is not None


def doubt_after_black(log: Log) -> str | None:
    """Python prints a warning only once, so a quiet job proves nothing until another model or VAE has been read."""
    warned = [first for first, _last in log.find("invalid value encountered in cast")]
    if not warned or any(map(_READS_A_FILE.search, log.plain[warned[-1] :])):
        return None
    return _("This line may be a sign of trouble: {text}").format(text=log.quote(warned[-1]))


def slowness(log: Log, *, is_card_old: bool) -> Iterator[Finding]:
    """What the timeline's rules say of the log's last job. No PyTorch has fast kernels for an old card."""
    series = list(job_series(log))
    for job, facts in series[-1:]:
        for each in advice(facts, [earlier for _job, earlier in series[:-1]]):
            if is_card_old and each.id == OLD_TORCH:
                continue
            shown = (
                [at for at, _match in log.matches(EVIDENCE[each.id]) if at <= job.last] if each.id in EVIDENCE else []
            )
            position = shown[-1] if shown else job.last
            yield finding(each.id, log.quote(position), log.number(position))
