"""Undo, from Home and from History."""

from functools import partial

from PySide6.QtWidgets import QWidget

from app.changes.restore import IncompletePoint
from app.comfy.stale_launchers import StaleLauncher
from app.core.events import Monitor
from app.core.i18n import _
from app.jobs.overview import Overview
from app.jobs.undo import Undone, fix_launchers, undo
from app.ui.kit import dialogs
from app.ui.kit.controls import Button
from app.ui.kit.panels import banner
from app.ui.page import Page


def undo_changes(page: Page, steps: int = 1, *, force: bool = False) -> None:
    folder = page.session.folder
    assert folder is not None

    def work(monitor: Monitor) -> Undone | IncompletePoint:
        try:
            return undo(folder, monitor, steps=steps, force=force)
        except IncompletePoint as error:
            return error

    def done(undone: Undone | IncompletePoint) -> None:
        if isinstance(undone, IncompletePoint):
            left = steps - (before - len(page.session.history))
            advice = _("You can restore what is missing from the scanner's quarantine first, or undo without it.")
            anyway = partial(undo_changes, page, left, force=True)
            dialogs.ask(
                page, _("Some earlier files are missing"), undone.what, advice, yes=_("Undo anyway"), then=anyway
            )
        elif notes := [note for note in undone.notes if note not in {each.warning for each in undone.launchers}]:
            page.tell("warning", "\n".join([_("Undone."), *notes]))
        else:
            page.tell(
                "ok",
                _("Undone. Your ComfyUI is as it was before.") if undone.points else _("There is nothing to undo."),
            )

    before = len(page.session.history)
    page.run(_("Undoing"), work, done)


def launcher_warnings(page: Page, overview: Overview) -> list[QWidget]:
    def warning(launcher: StaleLauncher) -> QWidget:
        names = {"file": launcher.path.name, "copy": launcher.copy_path.name}
        if launcher.copy_path.exists():
            return banner(
                "info", _("Start ComfyUI with {copy}. {file} asks for something that is not installed.").format(**names)
            )
        message = _("{file} asks for something that is not installed, so ComfyUI will not start from it.")
        if not launcher.can_be_fixed:
            return banner("warning", message.format(file=launcher.path.name))
        fix = partial(page.run, _("Making a copy that works"), partial(fix_launchers, overview.layout))
        return banner("warning", message.format(file=launcher.path.name), Button(_("Make a copy that works"), fix))

    return list(map(warning, overview.launchers))
