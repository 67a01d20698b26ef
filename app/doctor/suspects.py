"""Where no cause is known: what may be behind a symptom, the likeliest first, each with one thing to try.

A suspect that the error's own words or frames name outranks one that was merely switched on.
So does one without which the user says that all is well.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any

from app.core.i18n import _
from app.core.resources import resource_path
from app.doctor.changes import Change, ChangeKind
from app.doctor.clues import Clues
from app.doctor.fitting import fitted
from app.doctor.logs.meant import blamed
from app.doctor.owners import OwnerKind
from app.doctor.signs import Condition, conditions_of
from app.doctor.symptoms import Symptom
from app.doctor.unknown import UnknownError

_SHOWN = 4
_MODULE = re.compile(r"(?:from|module|named|import|upgrade|update|versions? of) '?([a-z_.]+)|\b([a-z_]+)>=\d")
_LIKELY, _POSSIBLE = 70, 30
_CHANGED, _CHANGED_AND_NAMED = 45, 95
_BLAMED_BY_TRYING = 80
_TELLING = 89
"""From this weight on, a rule matches only a program's own words, and no term of everyday speech."""


class Sureness(StrEnum):
    LIKELY = "likely"
    POSSIBLE = "possible"
    GUESS = "guess"

    @property
    def label(self) -> str:
        return dict(zip(Sureness, (_("Likely"), _("Possible"), _("A guess")), strict=True))[self]


@dataclass(frozen=True)
class Suspect:
    id: str
    name: str
    step: str
    sureness: Sureness


@dataclass(frozen=True)
class _Rule:
    suspect: str
    conditions: tuple[Condition, ...]
    weight: int
    symptoms: Sequence[str] = (Symptom.CRASH,)
    names: str | None = None
    ended: bool = False
    usual: bool = False

    def holds(self, symptom: Symptom, clues: Clues) -> bool:
        if self.ended and not clues.may_have_ended:
            return False
        return symptom in self.symptoms and all(
            bool(each.pattern.search(clues.text(each.scope))) == each.wanted for each in self.conditions
        )


def suspects(symptom: Symptom, clues: Clues, error: UnknownError | None, changes: Sequence[Change]) -> list[Suspect]:
    """An error's frames say nothing of why a job is black or slow."""
    error = error if symptom is Symptom.CRASH else None
    weighed = [*_of_the_rules(symptom, clues, error), *_of_the_changes(changes, error)]
    found: dict[str, Suspect] = {}
    for _weight, suspect in sorted(weighed, key=lambda each: -each[0]):
        found.setdefault(suspect.name, suspect)
    return list(found.values())[:_SHOWN]


def is_an_error(words: str, *, telling: bool = False) -> bool:
    """Whether these are the words of an error of a known family."""
    least = _TELLING if telling else 0
    of_errors = (rule for rule in _rules() if any(each.scope == "error" and each.wanted for each in rule.conditions))
    sure_enough = (rule for rule in of_errors if not rule.names and rule.weight >= least)
    return any(rule.holds(Symptom.CRASH, Clues(told=words)) for rule in sure_enough)


def _of_the_rules(symptom: Symptom, clues: Clues, error: UnknownError | None) -> Iterator[tuple[int, Suspect]]:
    names = _names(clues.text("error") if symptom is Symptom.CRASH else clues.told, error)
    by_trying = Clues(told=blamed(clues.told))
    for rule in _rules():
        name = names[rule.names] if rule.names else None
        is_a_part = not (rule.names or rule.usual)
        is_blamed = is_a_part and rule.holds(symptom, by_trying) and not rule.holds(symptom, Clues())
        if (name or not rule.names) and (is_blamed or rule.holds(symptom, clues)):
            weight = max(rule.weight, _BLAMED_BY_TRYING * is_blamed)
            texts = _data()["suspects"][rule.suspect]
            title = _(texts["title"]) if "title" in texts else name
            if step := fitted(_(texts["advice"]), clues):
                yield _weighed(weight, rule.suspect, title or "", step.format(name=name))


def _names(text: str, error: UnknownError | None) -> dict[str, str | None]:
    """What a rule's `names` may ask for."""
    pack = error.pack if error else None
    package = error.owner if error and error.owner_kind is OwnerKind.PACKAGE else None
    modules = (part for match in _MODULE.finditer(text) for part in (match[1] or match[2]).split("."))
    libraries = {*modules, package, *_given_away("library_words", text)}
    return {
        "raiser": pack if error and error.owner == pack else None,
        "pack": pack or next(_given_away("packs", text), None),
        "package": None if package in _data()["bystanders"] else package,
        "libraries": " / ".join(name for name in _data()["libraries"] if name in libraries),
    }


def _given_away(table: str, text: str) -> Iterator[str]:
    return (name for name, words in _data()[table].items() if re.search(words, text))


def _of_the_changes(changes: Sequence[Change], error: UnknownError | None) -> Iterator[tuple[int, Suspect]]:
    named = {error.owner, error.pack} if error else set()
    for change in changes:
        is_named = change.name in named and change.kind is not ChangeKind.COMFYUI
        weight = _CHANGED_AND_NAMED if is_named else _CHANGED if len(changes) <= _SHOWN else _POSSIBLE - 1
        if change.kind is ChangeKind.NODE and change.now:
            step = _("Update {name} in ComfyUI's Manager. If that does not help, disable it there.")
            yield _weighed(weight, "pack", change.name, f"{change.sentence} {step.format(name=change.name)}")
        elif change.before:
            step = _("Go back to the version that worked.")
            yield _weighed(weight, "change", change.name, f"{change.sentence} {step}")


def _weighed(weight: int, kind: str, name: str, step: str) -> tuple[int, Suspect]:
    sureness = Sureness.LIKELY if weight >= _LIKELY else Sureness.POSSIBLE if weight >= _POSSIBLE else Sureness.GUESS
    return weight, Suspect(kind, name, step, sureness)


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(resource_path("doctor", "suspects.toml").read_text("utf-8"))


@cache
def _rules() -> list[_Rule]:
    return [
        _Rule(name, conditions_of(rule, ("error", "told", "first", "run"), _data()["terms"]), **rule)
        for name, row in _data()["suspects"].items()
        for rule in map(dict, row["rules"])
    ]
