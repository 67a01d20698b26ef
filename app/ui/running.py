"""Starting, opening and stopping ComfyUI, and what is said when it ends by itself."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QWidget

from app.comfy.control import Phase, Started
from app.core.events import Monitor
from app.core.i18n import _
from app.jobs import start
from app.jobs.follow import Life
from app.jobs.overview import Overview
from app.ui.kit import dialogs
from app.ui.kit.controls import Button, ButtonStyle, Choice, text
from app.ui.kit.layouts import MaybeWidget, column, flow
from app.ui.kit.panels import Expander, card, item
from app.ui.page import Page

_CONSOLE_REFRESH_MS = 1000


def start_button(page: Page, kind: ButtonStyle = "large") -> MaybeWidget:
    """Start, or Open once it runs."""
    session, life = page.session, page.session.life
    if session.in_practice or session.overview is None:
        return None
    if address := life.activity.address:
        return Button(_("Open ComfyUI"), lambda: QDesktopServices.openUrl(QUrl(address)), kind, "play")
    layout = session.overview.layout
    go = partial(_start, page, lambda monitor: start.start_and_follow(layout, session.launcher))
    button = Button(_("Start ComfyUI"), go, kind, "play")
    button.setEnabled(life.phase is Phase.STOPPED)
    return button


def restart(page: Page, overview: Overview) -> None:
    unless_at_work(page, partial(_start, page, partial(start.restart_with_node, overview.layout)))


def life_card(page: Page, overview: Overview) -> MaybeWidget:
    """Shown while ComfyUI is starting or running, and after a crash."""
    life = page.session.life
    console = life.started.console if life.started else None
    console_view = Expander(_("Console"), partial(_console, life), page.opened) if console else None
    if life.crash:
        words = item("error", _("ComfyUI stopped by itself"), f"{life.crash.verdict}\n{life.crash.advice}".strip())
        doctor = Button(_("Check and repair"), partial(page.session.files_wanted.emit, [console]), glyph="doctor")
        actions = flow(doctor if console else None, Button(_("Close"), page.session.forget_start))
        return card(words, actions, console_view, padding=12, tone="error")
    if life.phase is Phase.STOPPED:
        return None

    def stop_now(monitor: Monitor) -> None:
        start.stop_comfyui(overview.layout, monitor, life.started)
        page.session.note_start(None)

    stop = Button(_("Stop"), partial(unless_at_work, page, partial(page.run, _("Stopping ComfyUI"), stop_now)))
    title = _("ComfyUI is running") if life.phase is Phase.RUNNING else _("Starting ComfyUI")
    words = item("play", title, _("It keeps running when you close SageUp."), stop)
    return card(words, console_view, gap=4, padding=12)


def launcher_choice(page: Page, overview: Overview) -> MaybeWidget:
    comfyui, session = overview.status.comfyui, page.session
    launchers = start.launchers_to_offer(comfyui)
    if len(launchers) < 2 or session.life.phase is not Phase.STOPPED:
        return None
    options = {"": _("As usual")} | {str(each.path): _name_of(each.path, comfyui.root) for each in launchers}

    def choose(path: str) -> None:
        session.launcher = Path(path) if path else None

    usual = comfyui.launch.script.name if comfyui.launch.script else ""
    return item("play", _("Start with"), usual, Choice(_("Start with"), options, str(session.launcher or ""), choose))


def unless_at_work(page: Page, go: Callable[[], object]) -> None:
    """Goes on at once, or after a warning if stopping ComfyUI would lose a job."""
    overview = page.session.overview
    assert overview is not None

    def decide(is_at_work: bool) -> None:
        if is_at_work:
            detail = _("If you stop it now, that job and those in its queue are lost.")
            dialogs.ask(page, _("ComfyUI is working on a job"), detail, yes=_("Stop"), then=go)
        else:
            go()

    ask_comfyui = lambda monitor: start.has_job_under_way(overview.layout)  # noqa: E731
    page.session.run(_("Reading your ComfyUI"), ask_comfyui, decide, only_looking=True)


def _start(page: Page, begin: Callable[[Monitor], Started | str]) -> None:
    def work(monitor: Monitor) -> str | None:
        outcome = begin(monitor)
        if isinstance(outcome, str):
            return outcome
        page.session.note_start(outcome)
        return None

    def done(refusal: str | None) -> None:
        if refusal:
            page.tell("info", refusal)

    page.run(_("Starting ComfyUI"), work, done, only_looking=True)


def _console(life: Life) -> QWidget:
    label = text(life.console_tail(), "caption")
    timer = QTimer(label, interval=_CONSOLE_REFRESH_MS)
    timer.timeout.connect(lambda: label.setText(life.console_tail()))
    timer.start()
    return column(label)


def _name_of(script: Path, root: Path) -> str:
    return str(script.relative_to(root)) if script.is_relative_to(root) else script.name
