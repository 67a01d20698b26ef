"""Which of a person's words are a complaint, and what the person has found out by trying."""

import re

from app.doctor.logs.told import BEFORE_A_LOG, LONGEST_LINE, VERSION

_LINK = re.compile(r"<img [^>]*>?|!?\[[^\]\n]*\]\(\S*(attachments|/files/|/assets/)\S*|(?<!['/])https?://\S+")
_BETWEEN_SCRIPTS = re.compile(r"(?<=[\u3040-\u9fff])(?=[a-z\d])|(?<=[a-z\d])(?=[\u3040-\u9fff])")
"""Chinese and Japanese put no space around a Latin word, and patterns look for whole words."""
_DENIED = re.compile(
    r"(\bno|never|n't (have|use)|not (us|hav)\w+)( [\w/]+){0,3} '?(sage|--fast|xformers|teacache|lora|compil)\S*"
    r"|(\bno|not|n't|\b(do|does|did)nt|without|never)( \w+){0,3} "
    r"(errors?|crash\w*|slow\w*|black|noise|oom|problems?|issues?)\b|[没无不]有?(看到)?(任何)?(报错|错误)"
    r"|(with (or|and)|even) without sage\S*"
    r"|\bi'?ve (updated|reinstalled) (my |the )?drivers?(?=,| and\b.*\bstill)"
    r"|\bhave (the )?(newest|latest) (\w+ ){0,2}drivers?|drivers? (is|are) (up.to.date|updated|the latest)"
)
_LEAVING_OUT = r"(?:disabl\w+|bypass\w*|remov\w+|without|turn\w* off)"
_PART = r"((?: (?!i |it |still |custom )'?[\w/.-]*\w'?,?){1,4})"
_IS_CURED = (
    r"(?<!not )(?<!n't )(?<!none of it )(?<!nothing )"
    r"\b(?:works?|worked|fine|fix(?:es|ed)|(?:re)?solve[sd]|normal(?:ly)?|help(?:s|ed)|goes away)\b"
)
_TRIED_IN_VAIN = re.compile(rf"\b(?:tried|even|also)(?: \w+){{0,2}} {_LEAVING_OUT}{_PART}(?![^.\n]*{_IS_CURED})")
_TRIED_TOGETHER = re.compile(
    r"\btried\b(?! to )[^.\n]{0,30}:?\**(\n([-*] |\d\W).*){2,}"  # a list
    r"|\btried (?!to )[^\n]{0,120}?(\band also\b.*|with (and|or) without.*|no (avail|change|difference|luck)|n't help)"
)
SWITCHED_OFF = re.compile(r"--disable-[\w-]+")
_BLAMED = re.compile(
    rf"--disable-([\w-]+)(?=[^.\n]{{0,60}}{_IS_CURED})|{_IS_CURED}(?: \w+){{0,4}} '?--disable-([\w-]+)|"
    rf"{_LEAVING_OUT}{_PART}(?=[^.\n]{{0,60}}{_IS_CURED})|{_IS_CURED}(?: \w+){{0,3}} {_LEAVING_OUT}{_PART}"
    rf"|(?:only (?:\w+ )?(?:with|when)|caused by|as soon as i){_PART}"
)


def asserted(lines: list[str]) -> str:
    """Without links, and what the person denies, as in "I never used Sage", or has tried in vain."""
    bare = (_LINK.sub("", line[:LONGEST_LINE]) for line in lines if not BEFORE_A_LOG.fullmatch(line))
    said = "\n".join(_without_setup(line) if at else line for at, line in enumerate(bare))
    said = _BETWEEN_SCRIPTS.sub(" ", said)
    said = _TRIED_TOGETHER.sub(lambda tried: tried[0] if re.search(_IS_CURED, tried[0]) else "", said)
    return _TRIED_IN_VAIN.sub("", _DENIED.sub("", said))


def _without_setup(line: str) -> str:
    """Several versions in a sentence, or an option that switches something off, only tell how ComfyUI is set up."""
    line = VERSION.sub("", line) if len(VERSION.findall(line)) > 2 else line
    return line if re.search(_IS_CURED, line) else SWITCHED_OFF.sub("", line)


def blamed(words: str) -> str:
    """What the person has found out by trying, as in "it works without Sage"."""
    return ", ".join(part.strip() for match in _BLAMED.finditer(words) for part in match.groups() if part)
