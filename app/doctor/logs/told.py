"""What a person wrote around a log or in place of one, and the words of an error that were copied without the log."""

import re
from itertools import takewhile

from app.doctor.logs.lines import Line
from app.doctor.logs.log import FRAME, Log

_ENDS, _MOST_LINES, LONGEST_LINE = 300, 60, 1000
ROUTINE = re.compile(
    r"^(got prompt$|prompt executed in|requested to load|(un)?loaded (partially|completely)|total vram \d|device: "
    r"|(pytorch|xformers) version:|set vram state|using \w+ (attention|optimization)|starting server|to see the gui"
    r"|stopped server|\*\* \w+ \w*:|\[(?!bug|issue|help|question|errno|winerror)[\w -]+\] |fetch (data|comfyreg)"
    r"|[\d.]+ seconds|checkpoint files will|found comfy_kitchen|model \w+ prepared|model_type |### loading: "
    r"|(vae|clip/text encoder model) load device|enabled (pinned|fp16)|dynamicvram support"
    r"|setup plugin |context impl |will assume |(import|prestartup) times for|using async weight|## comfyui-manager"
    r"|adding extra search|setting \w+ directory|requirement already|collecting |successfully (un)?installed"
    r"|(processing|downloading|using cached) .*\.(whl|tar\.gz))"
    r"|\d%\||(^|[>$] ?)\S*python[\w.]* (-s )?\S*main\.py"
)
"""Lines that programs print when all is well."""
ENDED = re.compile(
    r"crash|\bfatal|reconnecting|disconnect|\bpause|press any key|\bkilled|closes|shuts? (down|off)|\bexit(s|ed)\b"
    r"|connection (is )?lost|lost connect|seg(mentation )?fault|崩[溃潰]|断开|闪退|退出|重新[连連]"
)
"""What people say when ComfyUI itself has closed."""
_OF_A_FORM = re.compile(
    r"- \[ \]|- \[x\] \d\.|\(please add any|#+ (custom node testing|error details|comfyui error|additional)"
    r"|\W*((expected|actual) behaviou?r|steps to reproduce|your question|describe the bug|_no response_)\W*$"
    r"|- \[x\] i have (searched|confirmed)|#+ (checklist|environment|system information|devices)"
    r"|.?issue is synchronized"
)
_PART_OF_THE_PC = (
    r"os|gpu|cpu|v?ram|driver|cuda|python|(py)?torch|comfy\S*|frontend|manager|sage\S*|triton\S*|xformers|flash\S*"
    r"|system|platform|name|type|embedded"
)
VERSION = re.compile(r"[a-z][\w.-]*( version)?(==|\W{0,3} )v?\d+\.\d[\w.+-]*+")
_OF_THE_SETUP = re.compile(
    rf"[-*| ]*({_PART_OF_THE_PC})( \w+)?\** ?[:|](?!.*(error|fail|not |n't))|[-* ]*(({VERSION.pattern})\W*)+$"
)
"""A list of what is installed names Sage, Triton and the driver without finding fault with them."""
_PRINTED = re.compile(
    r"[\w.]+ = \S+\(|return \S+\(|\S+\.py:\d+: \w*warning: |was node suite|.*if you see this and comfyui did not start"
)
"""Code, warnings and the start file's last words come along with much that is pasted."""
BEFORE_A_LOG = re.compile(r"'''\w*$|#+ (debug )?logs?$")
_ASKS_IF_WELL = re.compile(r"\b(is|does) (\w+ ){1,3}(well|ok|okay|fine|good|normal|right|correct)\b[^.\n]*\?")
_EXPECTED = re.compile(r"#+ expected behaviou?r")
_PERSONAL = re.compile(r"^#|^\(?(it|this|edit)\b|\b(i|my|why|help|please|thanks|any(one|body| ideas?))\b")
_PROSE = re.compile(r"(^|\s)(i|my|i've|i'm) [a-z]{2,} |请[问教]|大佬|求助|怎么|为什么|为何|什么原因")
_NODE_NAME = re.compile(r"\W*(?=.*[a-z])(?!ComfyUI|\w*Error)[A-Z]\w*[A-Z]\w*( \(\w+\))?\W*")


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
    said = [line for line in _with_hopes_last(lines[:_MOST_LINES]) if line and not _OF_A_FORM.match(line)]
    return [
        line
        for at, line in enumerate(said)
        if not (_PRINTED.match(line) or (at and _OF_THE_SETUP.match(line[:LONGEST_LINE])))
    ]


def introduces_a_log(told: list[str]) -> bool:
    """Whether a person has written something above the log, other than to ask if all is well."""
    above = list(takewhile(lambda line: not BEFORE_A_LOG.match(line), told))
    sentences = [line for line in above if len(line.split()) > 2 and not _OF_THE_SETUP.match(line)]
    is_written = any(len(above) < len(told) or line.startswith("# ") or is_prose(line) for line in sentences[:2])
    return is_written and not any(map(_ASKS_IF_WELL.search, told))


def _with_hopes_last(lines: list[str]) -> list[str]:
    """A form first asks what was expected, and "a video without noise" must not name the symptom."""
    first = next((at for at, line in enumerate(lines) if _EXPECTED.match(line)), len(lines))
    end = next((at for at in range(first + 1, len(lines)) if lines[at].startswith("#")), first)
    return [*lines[:first], *lines[end:], *lines[first:end]]


def is_prose(line: str) -> bool:
    return _PROSE.search(line) is not None and not line.startswith("for i in")


def _is_a_remark(line: str) -> bool:
    return is_prose(line) and re.match(r"(i|my|but|when|after|then|also|now|the) ", line) is not None


def _with_heading_spelt_out(log: Log, at: int) -> str:
    """ComfyUI's dialog has just the node's name above the message."""
    message = "".join(log.plain[at + 1 : at + 2])
    is_heading = message and _NODE_NAME.fullmatch(log.original(at)) and not is_prose(message)
    return f"error occurred when executing {log.plain[at]}" if is_heading else log.plain[at]
