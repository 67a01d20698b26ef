"""The doctor's findings as cards."""

from functools import partial

from PySide6.QtWidgets import QLabel, QWidget

from app.core.i18n import _
from app.doctor import causes
from app.doctor.causes import Finding
from app.jobs.doctor import Diagnosis
from app.ui.kit.controls import Button, copy_button, quotation, text
from app.ui.kit.dialogs import open_link
from app.ui.kit.icons import Glyph
from app.ui.kit.layouts import MaybeWidget, column, flow, row
from app.ui.kit.panels import card, item, listing, section


def findings(diagnosis: Diagnosis, *, is_advised: bool) -> list[MaybeWidget]:
    """`is_advised` says that the first cause's advice stands above already."""
    harmless = [each for each in diagnosis.causes if each.kind is causes.CauseKind.HARMLESS]
    tests = [item("ok" if test.passed else "error", test.detail) for test in diagnosis.tests]
    known = [_finding(each, with_advice=at > 0 or not is_advised) for at, each in enumerate(diagnosis.problems)]
    unknown = [_unknown(diagnosis)] if diagnosis.unknown else []
    changes = [item("warning" if each.put_back else "info", each.sentence) for each in diagnosis.changes]
    suspects = [item("search", f"{each.sureness.label}: {each.name}", each.step) for each in diagnosis.suspects]
    return [
        listing(*tests) if tests else None,
        *([*known, *unknown] if diagnosis.leads_with_cause else [*unknown, *known]),
        section(_("Suspects, the likeliest first"), listing(*suspects)) if suspects else None,
        section(_("What has changed since the last good job"), listing(*changes)) if changes else None,
        section(_("Harmless notices"), *map(_finding, harmless)) if harmless else None,
    ]


def _finding(each: Finding, *, with_advice: bool = True) -> QWidget:
    link, command = each.link, each.command
    buttons = [
        copy_button(_("Copy the command"), lambda: command) if command else None,
        Button(_("Open the link"), partial(open_link, link), glyph="link") if link else None,
    ]
    return _card(
        "warning" if each.kind.is_fault else "info",
        text(each.title, "strong"),
        text(each.meaning),
        *map(text, each.details),
        _evidence(each.line, each.evidence),
        text(each.advice) if with_advice else None,
        quotation(command) if command else None,
        flow(*buttons) if any(buttons) else None,
    )


def _unknown(diagnosis: Diagnosis) -> QWidget:
    return _card(
        "warning",
        text(_("SageUp does not know this error.")),
        *(part for each in diagnosis.unknown for part in (_evidence(each.line, each.evidence), text(each.explanation))),
    )


def _card(glyph: str, *parts: MaybeWidget) -> QWidget:
    return card(row(Glyph(glyph), column(*parts, gap=6), grow=1, gap=14, top=True))


def _evidence(line: int | None, words: str) -> QLabel:
    return quotation(_("Line {number}: {text}").format(number=line, text=words) if line else words)
