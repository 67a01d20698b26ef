"""What a person wrote around a log or in place of one, and the words of an error that were copied without the log."""

import re

from app.doctor.logs.lines import Line
from app.doctor.logs.log import FRAME, Log

_ENDS, _MOST_LINES, _LONGEST_LINE = 300, 60, 1000
ROUTINE = re.compile(
    r"^(got prompt$|prompt executed in|requested to load|(un)?loaded (partially|completely)|total vram \d|device: "
    r"|(pytorch|xformers) version:|set vram state|using \w+ (attention|optimization)|starting server|to see the gui"
    r"|stopped server|\*\* \w+ \w*:|\[(?!bug|issue|help|question|errno|winerror)[\w -]+\] |fetch (data|comfyreg)"
    r"|[\d.]+ seconds|checkpoint files will|found comfy_kitchen|model \w+ prepared|model_type |### loading: "
    r"|(vae|clip/text encoder model) load device|enabled (pinned|fp16)|dynamicvram support"
    r"|adding extra search|setting \w+ directory|requirement already|collecting |successfully (un)?installed"
    r"|(processing|downloading|using cached) .*\.(whl|tar\.gz))"
    r"|\d%\||(^|[>$] ?)\S*python[\w.]* (-s )?\S*main\.py"
)
"""Lines that programs print when all is well."""
ENDED = re.compile(
    r"crash|\bfatal|reconnecting|disconnect|\bpause|press any key|\bkilled|closes|shuts? (down|off)|\bexit(s|ed)\b"
    r"|connection (is )?lost|lost connect|崩[溃潰]|闪退|退出|重新[连連]"
)
"""What people say when ComfyUI itself has closed."""
_OF_A_FORM = re.compile(
    r"- \[ \]|- \[x\] \d\.|\(please add any|#+ (custom node testing|debug logs|error details|comfyui error|additional)"
    r"|\W*((expected|actual) behaviou?r|steps to reproduce|your question|describe the bug|_no response_)\W*$"
    r"|[-* ]*[\w.-]+( version)?(==|:? )v?\d[\w.+]*$"  # a list of packages
)
_EXPECTED = re.compile(r"#+ expected behaviou?r")
_PERSONAL = re.compile(r"^#|^\(?(it|this|edit)\b|\b(i|my|why|help|please|thanks|any(one|body| ideas?))\b")
_NODE_NAME = re.compile(r"\W*(?=.*[a-z])(?!ComfyUI|\w*Error)[A-Z]\w*[A-Z]\w*( \(\w+\))?\W*")
_DENIED = re.compile(
    r"(\bno|never|n't (have|use)|not (us|hav)\w+)( [\w/]+){0,3} '?(sage|--fast|xformers|teacache|lora|compil)\S*"
    r"|(\bno|not|n't|\b(do|does|did)nt|without|never)( \w+){0,3} "
    r"(errors?|crash\w*|slow\w*|black|noise|oom|problems?|issues?)\b|没有?报错"
    r"|(with (or|and)|even) without sage\S*"
)
_LEAVING_OUT = r"(?:disabl\w+|bypass\w*|remov\w+|without|turn\w* off)"
_PART = r"((?: (?!i |it |still |custom )[\w/.-]*\w,?){1,4})"
_IS_CURED = r"(?<!not )(?<!n't )\b(?:works?|worked|fine|fix(?:es|ed)|solve[sd]|normal(?:ly)?|help(?:s|ed)|goes away)\b"
_TRIED_IN_VAIN = re.compile(rf"\b(?:tried|even|also)(?: \w+){{0,2}} {_LEAVING_OUT}{_PART}(?![^.\n]*{_IS_CURED})")
_BLAMED = re.compile(
    rf"{_LEAVING_OUT}{_PART}(?=[^.\n]{{0,60}}{_IS_CURED})|{_IS_CURED}(?: \w+){{0,3}} {_LEAVING_OUT}{_PART}"
    rf"|(?:only (?:\w+ )?(?:with|when)|caused by|as soon as i){_PART}"
)


def told_lines(pasted: list[Line]) -> list[str]:
    """Nodes print prompts, such as "a black square, slow zoom", so below a log only a personal remark counts."""
    log = Log([*pasted[:_ENDS], *pasted[_ENDS:][-_ENDS:]])
    printed = [at for at, line in enumerate(log.plain) if ROUTINE.search(line) or FRAME.search(line)]
    lines = [_with_heading_spelt_out(log, at) for at in range(len(log.plain))]
    if printed:
        below = lines[printed[-1] + 1 :]
        remark = next((at for at, line in enumerate(below) if _PERSONAL.search(line)), len(below))
        between = [line for line in lines[printed[0] : printed[-1]] if printed[0] and _is_a_remark(line)]
        lines = [*lines[: printed[0]], *between, *below[remark:]]
    return [line for line in _with_hopes_last(lines[:_MOST_LINES]) if not _OF_A_FORM.match(line)]


def _with_hopes_last(lines: list[str]) -> list[str]:
    """A form first asks what was expected, and "a video without noise" must not name the symptom."""
    first = next((at for at, line in enumerate(lines) if _EXPECTED.match(line)), len(lines))
    end = next((at for at in range(first + 1, len(lines)) if lines[at].startswith("#")), first)
    return [*lines[:first], *lines[end:], *lines[first:end]]


def is_prose(line: str) -> bool:
    return re.search(r"(^|\s)(i|my|i've|i'm) [a-z]{2,} ", line) is not None and not line.startswith("for i in")


def _is_a_remark(line: str) -> bool:
    return is_prose(line) and re.match(r"(i|my|but|when|after|then|also|now|the) ", line) is not None


def _with_heading_spelt_out(log: Log, at: int) -> str:
    """ComfyUI's dialog has just the node's name above the message."""
    message = "".join(log.plain[at + 1 : at + 2])
    is_heading = message and _NODE_NAME.fullmatch(log.original(at)) and not is_prose(message)
    return f"error occurred when executing {log.plain[at]}" if is_heading else log.plain[at]


def asserted(lines: list[str]) -> str:
    """Without what the person denies, as in "there is no error" or "I never used Sage", or has left out in vain."""
    return _TRIED_IN_VAIN.sub("", _DENIED.sub("", "\n".join(line[:_LONGEST_LINE] for line in lines)))


def blamed(words: str) -> str:
    """What the person has found out by trying, as in "it works without Sage"."""
    return "\n".join(part.strip() for match in _BLAMED.finditer(words) for part in match.groups() if part)
