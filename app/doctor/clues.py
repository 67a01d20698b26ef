"""The texts that the suspects' rules look at."""

import re
from dataclasses import dataclass

from app.doctor.logs.log import FRAME, Log
from app.doctor.logs.told import ENDED, ROUTINE, is_prose

_AROUND = 3
_MESSAGE = re.compile(r"(error|exception)\w*: |exception during|fatal")
_REPORTED_TYPE = re.compile(r"exception type:\W*([\w.]+)\W+exception message:\** ?")


@dataclass(frozen=True)
class Clues:
    """All in the form of `phrases.plain`."""

    error: str = ""
    """The node, the message and the frames of the error that stopped the user."""
    run: str = ""
    """The run's lines, and the flags that it was started with."""
    told: str = ""
    """What the user wrote."""
    words_lead: bool = False
    """Whether the trouble is known from those words alone, so that what the log finds fault with is an aside."""
    known_flags: frozenset[str] = frozenset()
    """Those that the user's ComfyUI accepts, where its folder was given."""

    @property
    def may_have_ended(self) -> bool:
        """Whether ComfyUI itself may have closed, as against a node or a feature that fails."""
        return not self.words_lead or ENDED.search(self.told) is not None

    def text(self, scope: str) -> str:
        """People copy just the words of an error from ComfyUI's page, so what they wrote stands in for one."""
        if scope == "run":
            return f"{self.told}\n{self.run}"
        if scope == "first":
            return self.told.partition("\n")[0]
        if scope == "error" and self.error:
            return self.error if _MESSAGE.search(self.error) else f"{self.told}\n{self.error}"
        return self.told


def error_text(log: Log, position: int) -> str:
    """With the lines that go on from its message, and those above that say which node it was."""
    frames = [*log.trace(position), *(first for first, _last in log.find("Node Type:")[-1:])]
    if FRAME.search(log.plain[position]):  # the stack is cut short, so only its heading has the message
        frames += [first for first, _last in log.find("Exception during processing") if first < position][-1:]
    around = range(max(0, position - _AROUND), min(len(log.plain), position + _AROUND + 1))
    near = (at for at in around if at == position or not (ROUTINE.search(log.plain[at]) or is_prose(log.plain[at])))
    return _REPORTED_TYPE.sub(r"\1: ", "\n".join(log.plain[at] for at in sorted({*near, *frames})))
