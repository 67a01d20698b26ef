"""Text that remembers where in a launcher each of its characters was written.

A flag may pass through several variables before it reaches ComfyUI. Its trace is what lets us correct it at its source.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

UNKNOWN_MARK = "\uffff"
"""Stands for a value that only a real run could tell, such as a user's answer or a program's output."""
ELSEWHERE = -1


@dataclass(frozen=True)
class Traced:
    text: str = ""
    origins: tuple[int, ...] = ()
    """For each character, its position in the launcher, or ELSEWHERE."""

    @staticmethod
    def source(text: str) -> "Traced":
        """The launcher's own text."""
        return Traced(text, tuple(range(len(text))))

    @staticmethod
    def foreign(text: str) -> "Traced":
        """Text from anywhere else: the environment, a path, or another file."""
        return Traced(text, (ELSEWHERE,) * len(text))

    @staticmethod
    def join(parts: Iterable["Traced"], separator: str = "") -> "Traced":
        parts = list(parts)
        origins: list[int] = []
        for part in parts:
            origins += [*[ELSEWHERE] * len(separator), *part.origins]
        return Traced(separator.join(part.text for part in parts), tuple(origins[len(separator) :]))

    @property
    def is_known(self) -> bool:
        return UNKNOWN_MARK not in self.text

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, where: slice) -> "Traced":
        return Traced(self.text[where], self.origins[where])

    def __add__(self, other: "Traced") -> "Traced":
        return Traced(self.text + other.text, self.origins + other.origins)

    def group(self, match: re.Match[str], number: int | str = 0) -> "Traced":
        """The part that a match on `text` covers. Empty for a group that took no part."""
        return self[slice(*match.span(number))]

    def find_all(self, pattern: str) -> list["Traced"]:
        return [self.group(match) for match in re.finditer(pattern, self.text)]

    def without(self, character: str) -> "Traced":
        return Traced.join(self.find_all(f"[^{re.escape(character)}]+"))

    def lstrip(self) -> "Traced":
        return self[len(self.text) - len(self.text.lstrip()) :]

    def strip(self) -> "Traced":
        return self[: len(self.text.rstrip())].lstrip()


UNKNOWN = Traced.foreign(UNKNOWN_MARK)


class Cursor:
    """Reads a traced text from left to right."""

    def __init__(self, source: Traced) -> None:
        self.source = source
        self.position = 0

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.source)

    def sees(self, pattern: str) -> bool:
        return re.compile(pattern).match(self.source.text, self.position) is not None

    def take(self, pattern: str) -> Traced:
        """Moves past what the pattern matches here, and returns it. Empty if it does not match."""
        match = re.compile(pattern).match(self.source.text, self.position)
        if match is None:
            return Traced()
        self.position = match.end()
        return self.source.group(match)


def split_command_line(line: Traced) -> list[Traced]:
    """The arguments that a Windows program makes of its command line."""
    cursor, words = Cursor(line), []
    cursor.take(r"[ \t]*")
    while not cursor.at_end:
        word, quoted = Traced(), False
        while not cursor.at_end and (quoted or not cursor.sees(r"[ \t]")):
            if backslashes := cursor.take(r'\\+(?=")'):
                word += backslashes[: len(backslashes) // 2]
                if len(backslashes) % 2:
                    word += cursor.take('"')
            elif quoted and cursor.sees('""'):
                word += cursor.take('""')[:1]
            elif cursor.take('"'):
                quoted = not quoted
            else:
                word += cursor.take(r'[^"\\ \t]+|[\\ \t]')
        words.append(word)
        cursor.take(r"[ \t]*")
    return words
