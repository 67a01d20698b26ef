"""Finds phrases in lines, whatever was done to their case, spacing, quotes and line breaks."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate

_QUOTES = "‘’“”´"
_FOLD = bytes.maketrans(b'"`', b"''")


class Haystack:
    def __init__(self, lines: Sequence[str]) -> None:
        squashed = _squash("\n".join(lines)).split(b"\n")
        self._text = b"".join(squashed)
        self._ends = list(accumulate(map(len, squashed)))

    def find(self, phrase: str) -> Iterator[tuple[int, int]]:
        """The positions of the first and the last line of each occurrence."""
        needle, at = _needle(phrase), 0
        while (at := self._text.find(needle, at)) >= 0:
            first, last = bisect_right(self._ends, at), bisect_right(self._ends, at + len(needle) - 1)
            yield first, last
            at = self._ends[first]


def plain(text: str) -> str:
    """The form that patterns are written for: lower case, single spaces, ' for any quote and / for any backslash."""
    text = _straight_quotes(text).lower().replace('"', "'").replace("`", "'").replace("\\'", "'")
    return " ".join(text.replace("\\\\", "\\").replace("\\\\", "\\").replace("\\", "/").split())


@cache
def _needle(phrase: str) -> bytes:
    return _squash(phrase)


def _squash(text: str) -> bytes:
    return _straight_quotes(text).encode("ascii", "ignore").lower().translate(_FOLD, b" \t\\/*>|")


def _straight_quotes(text: str) -> str:
    for quote in () if text.isascii() else _QUOTES:
        text = text.replace(quote, "'")
    return text
