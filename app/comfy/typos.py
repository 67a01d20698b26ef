"""Finds the arguments that ComfyUI would refuse, and what was probably meant by them."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from app.comfy.flags import FLASH_FLAG, SAGE_FLAG, full_name
from app.comfy.scripts.traced import Traced

_DASHES = ("-", "–", "—")
_SIMILAR = 0.85
_MOST_SLIPS = 3
_LONGEST_FLAG = 200


@dataclass(frozen=True)
class Typo:
    first: int
    count: int
    """It covers `count` arguments, from number `first` on."""
    meant: tuple[str, ...]
    """Empty if no known flag is like it."""


def find_typos(arguments: Sequence[Traced], known: frozenset[str]) -> Iterator[Typo]:
    """Where the `known` flags could not be read, only slips in the two attention flags are found."""
    words = [_with_readable_dash(argument.text, known) for argument in arguments]
    end = 0
    for first, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if first < end or not _looks_like_flag(flag) or not arguments[first].is_known or full_name(flag, known):
            continue
        end = first + 1
        if set(flag) <= set(_DASHES) and end < len(words) and not _looks_like_flag(words[end]):
            flag, end = flag + words[end], end + 1  # as in "-- use-sage-attention"
        meant = _meant("--" + flag.lstrip("".join(_DASHES)).lower(), known or frozenset({SAGE_FLAG, FLASH_FLAG}))
        if meant == [word.partition("=")[0]] or not (meant or known):
            continue
        if not meant or len(flag) > len(" ".join(meant)) + 2:  # the values after it have lost their flag
            while end < len(words) and arguments[end].is_known and not words[end].startswith(_DASHES):
                end += 1
        if meant:
            meant[-1] += equals + value
        yield Typo(first, end - first, tuple(meant))


def as_meant(arguments: Sequence[Traced], typos: Sequence[Typo]) -> list[str]:
    words = [argument.text for argument in arguments]
    for typo in reversed(typos):
        words[typo.first : typo.first + typo.count] = typo.meant
    return words


def _with_readable_dash(word: str, known: frozenset[str]) -> str:
    """A long dash that was pasted from a web page reads as other letters in another code page."""
    name = re.sub(r"^[^\x00-\x7f]{1,6}", "", word)
    return f"–{name}" if name != word and f"--{name.replace('_', '-')}" in known else word


def _looks_like_flag(word: str) -> bool:
    """A negative number, and a value with a space in it, are no flags to ComfyUI."""
    return word.startswith(_DASHES) and not re.match(r"-[\d.]|-h$|--help$", word) and " " not in word


def _meant(flag: str, known: frozenset[str]) -> list[str]:
    parts = ["--" + part for part in flag.split("--") if part]
    if parts and known.issuperset(parts):
        return parts
    start = max((other for other in known if flag.startswith(other)), key=len, default="")
    if start and not flag.removeprefix(start).startswith("-"):  # the next line has run into it
        return [start]
    # A similar flag may do the opposite, or pick another attention, so only a slip of a letter or two is mended.
    flag = flag.replace("_", "-")[:_LONGEST_FLAG]
    alike = difflib.get_close_matches(flag, sorted(known), 1, _SIMILAR)
    if not alike or re.findall(r"\d+", flag) != re.findall(r"\d+", alike[0]):
        return []
    slips = sum(line[0] != " " for line in difflib.ndiff(flag, alike[0]))
    return alike if slips <= _MOST_SLIPS else []
