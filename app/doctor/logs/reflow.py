"""Gives a paste its line breaks back, where it was flattened into one line or broken at a console's width."""

import re

from app.doctor.logs.lines import Line

_USUAL_WIDTHS = (80, 100, 120)
_SHORTEST_FLATTENED = 60
_OWN_LINE = (
    r"""File \\?["'“”][^"'“”]{1,300}["'“”],? line \d|(?:Traceback|Stack) \(most recent|got prompt|Prompt executed in"""
    r"|!!! Exception during|Total VRAM \d|pytorch version:|Starting server|To see the GUI|Press any key"
    r"|Fatal Python error|Windows fatal exception|During handling of the above|## [A-Z]"
    r"|- \*\*[A-Z]|(?<=\s)\*\* (?:Python|ComfyUI|Platform)"
)
_EXCEPTION = r"""(?<![:!*] )(?<![\w.'"])[\w.]{1,80}(?:Error|Exception|Failed|Missing): """
_LANDMARK = re.compile(rf"{_OWN_LINE}|(?<=\s){_EXCEPTION}")
_CLUE = re.compile(r"line \d|most recent|[pP]rompt|Total VRAM|To see the GUI|Press any key")
_BREAK = re.compile(
    rf"\\r\\n|\\n(?=\s|[A-Z]|$)|(?={_OWN_LINE})|(?<=\s)(?={_EXCEPTION}|\[(?:INFO|WARNING|ERROR|SageUp)\]|\d+%\|"
    r"|Device: |Using \w+ attention|\d{4}-\d\d-\d\dT|Cannot import \S+ module)"
)
_LEVEL_ALONE = re.compile(r"\[[A-Z]+\]\s*")


def unflattened(lines: list[Line]) -> list[Line]:
    """Splits a line that holds several things which programs print on lines of their own. The parts keep its number."""
    result: list[Line] = []
    for line in lines:
        number, text = line
        if len(text) > _SHORTEST_FLATTENED and _CLUE.search(text) and len(_LANDMARK.findall(text)) > 1:
            level = ""
            for part in filter(str.strip, _BREAK.split(text)):
                if _LEVEL_ALONE.fullmatch(part):
                    level = part
                else:
                    result.append((number, level + part))
                    level = ""
        else:
            result.append(line)
    return result


def unwrapped(lines: list[Line]) -> list[Line]:
    """Joins the lines that a copy from a console window has broken at the window's width."""
    width = max((len(text) for _number, text in lines), default=0)
    full = {text for _number, text in lines if len(text) == width and "%|" not in text}
    one_is_cut = width in _USUAL_WIDTHS and any(not text.endswith(".") for text in full)
    if not (one_is_cut or (60 <= width <= 240 and len(full) > 1)):
        return lines
    joined: list[Line] = []
    goes_on = False
    for number, text in lines:
        if goes_on and len(joined[-1][1]) < 20 * width:
            joined[-1] = joined[-1][0], joined[-1][1] + text
        else:
            joined.append((number, text))
        goes_on = len(text) == width and "%|" not in text
    return joined
