"""Test on my workflow: the user's own job without and with SageUp."""

from pathlib import Path

from app.core.errors import SageUpError
from app.core.events import Monitor
from app.core.i18n import _
from app.jobs.compare import PaidNodes, Wanted, compare, save_report
from app.ui.kit import dialogs
from app.ui.kit.controls import Button, text
from app.ui.kit.layouts import MaybeWidget, column, row
from app.ui.kit.panels import banner, card, empty_state, hero, item, listing, section
from app.ui.node_view import node_section
from app.ui.page import Page
from app.ui.slider_view import PictureSlider
from app.workflow.comparison import Comparison, PicturePair, describe_similarity
from app.workflow.files import SUFFIXES

_GLYPHS = {"faster": "ok", "same": "info", "slower": "warning"}


class WorkflowPage(Page):
    _found: tuple[Path, Comparison] | None = None
    """With the install that it was measured on."""

    def content(self) -> list[MaybeWidget]:
        assert self.session.overview
        if self.session.in_practice:
            detail = _("The practice folder has no real ComfyUI in it, so it cannot run a workflow.")
            return [empty_state("workflow", _("Test on my workflow"), detail)]
        if self.session.overview.machine.node_version is None:
            home = Button(_("Go to Home"), lambda: self.session.page_wanted.emit("home"), "primary")
            detail = _("Once Sage is installed, this page times your own workflow without it and with it.")
            return [empty_state("workflow", _("Install Sage first"), detail, home)]
        choose = Button(_("Choose a file"), self._choose, "large")
        if self._found is None or self._found[0] != self.session.folder:
            detail = _(
                "SageUp runs the last thing that you generated several times, without and with faster attention, "
                "and shows both results. Or drop a picture, video or workflow from ComfyUI here. "
                "Nothing is added to your output folder."
            )
            start = Button(_("Test my last workflow"), self.test, "hero")
            return [hero("workflow", _("Test on my workflow"), detail, start, choose), node_section(self)]
        found = self._found[1]
        where = _("{workflow}, measured on {device}").format(workflow=found.workflow, device=found.device)
        save = Button(_("Save the report"), lambda: self._save(found), "hero")
        again = Button(_("Test my last workflow"), self.test, "large")
        return [
            hero(_GLYPHS[found.verdict], found.headline, where, save, again, choose),
            *(banner("warning", warning) for warning in found.warnings),
            _times(found),
            *map(_pictures, found.pairs),
            section(_("What did the work"), listing(*(item("bolt", line) for line in found.after.counts.lines()))),
            node_section(self),
        ]

    def open_files(self, paths: list[Path]) -> None:
        if len(paths) > 1:
            dialogs.tell(self, _("One workflow at a time"), _("Drop these files one after another."))
        else:
            self.test(paths[0])

    def test(self, workflow: Path | None = None, *, may_pay: bool = False) -> None:
        folder = self.session.folder
        if folder is None:
            return

        def consent(question: PaidNodes) -> None:
            if not may_pay:
                raise question

        def work(monitor: Monitor) -> Comparison | PaidNodes:
            try:
                return compare(folder, Wanted(workflow), monitor, consent)
            except PaidNodes as question:
                return question

        def done(outcome: Comparison | PaidNodes) -> None:
            if isinstance(outcome, Comparison):
                self._found = folder, outcome
                return
            title, yes = _("This test may cost money"), _("Run it anyway")
            dialogs.ask(self, title, outcome.what, yes=yes, then=lambda: self.test(workflow, may_pay=True))

        self.run(_("Testing your workflow"), work, done, retry=workflow is None)

    def _choose(self) -> None:
        dialogs.pick_files(self, _("Choose a file"), " ".join(f"*{suffix}" for suffix in SUFFIXES), self.open_files)

    def _save(self, found: Comparison) -> None:
        def save_as(path: Path) -> None:
            try:
                self.tell("ok", _("Report: {path}").format(path=save_report(found, path)))
            except SageUpError as error:
                dialogs.show_error(self, error)
            self.redraw()

        dialogs.pick_new_file(self, _("Save the report"), "SageUp-report.html", save_as)


def _times(found: Comparison) -> MaybeWidget:
    def line(*cells: MaybeWidget) -> MaybeWidget:
        box = row(*cells, grow=0)
        for cell in cells[1:]:
            box.layout().setStretchFactor(cell, 1)  # type: ignore[union-attr]
        return box

    heading = line(text(""), text(_("Without SageUp"), "strong"), text(_("With SageUp"), "strong"))
    lines = (line(*map(text, cells)) for cells in found.rows())
    return column(listing(heading, *lines), text(found.method, "caption"))


def _pictures(pair: PicturePair) -> MaybeWidget:
    slider = PictureSlider(pair.before.png, pair.after.png)
    return section(pair.title, card(slider, text(describe_similarity(pair.similarity), "soft", centred=True)))
