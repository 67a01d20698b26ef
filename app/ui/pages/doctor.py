"""What is wrong, in plain words, and the button that repairs it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence, QShowEvent
from PySide6.QtWidgets import QWidget

from app.core.events import Monitor
from app.core.i18n import _
from app.doctor.symptoms import Symptom
from app.jobs.doctor import (
    KERNELS_MISSING,
    Diagnosis,
    Verdict,
    diagnose_folder,
    diagnose_log,
    with_compile_test,
    with_symptom,
)
from app.jobs.find_cause import Cause
from app.jobs.help_report import help_report
from app.jobs.install import InstallResult, Proposal
from app.jobs.overview import untested_updates
from app.jobs.repair import propose_repair, repair, what_is_left
from app.ui import account_view, cause_view, findings_view, plan_view, undoing
from app.ui.kit import dialogs
from app.ui.kit.controls import Button, ButtonStyle
from app.ui.kit.layouts import MaybeWidget, flow
from app.ui.kit.panels import banner, hero, section
from app.ui.page import Page
from sageup_protocol.node_status import JOB_FAILED


@dataclass(frozen=True)
class _Visit:
    diagnosis: Diagnosis
    proposal: Proposal | None
    """None if no ComfyUI is chosen."""
    repaired: InstallResult | None = None

    @property
    def advice_leads(self) -> bool:
        """Whether the verdict gives the leading cause's advice, as there is no repair to offer in its place."""
        if not self.diagnosis.leads_with_cause or (self.proposal and self.proposal.plan.steps):
            return False
        cause = self.diagnosis.problems[0]
        return cause.is_by_hand and cause.id != KERNELS_MISSING  # which has a verdict and a button of its own


class DoctorPage(Page):
    needs_install = False  # a log needs none
    _visit: _Visit | None = None
    _cause: Cause | None = None

    def content(self) -> list[MaybeWidget]:
        if self._cause:
            further = section(_("Look further"), flow(*self._ways_in("plain")))
            return [*cause_view.cause_parts(self, self._cause, self._show_cause), further]
        if self._visit is None:
            detail = _(
                "SageUp can look through your ComfyUI, or read an error for you. Copy the text from ComfyUI's "
                "black window or its error report and paste it here, or drop a log file. Nothing leaves your PC."
            )
            question = hero("doctor", _("Is something not working?"), detail, *self._ways_in("hero"))
            return [account_view.obstacle_banner(self), question, self._symptoms()]
        diagnosis, proposal = self._visit.diagnosis, self._visit.proposal
        return [
            *self._outcome(self._visit.repaired),
            *self._verdicts(self._visit),
            *(banner("info", note) for note in diagnosis.notes),
            *findings_view.findings(diagnosis, is_advised=self._visit.advice_leads),
            plan_view.steps_list(proposal.plan) if proposal else None,
            self._symptoms(),
            section(_("Look further"), flow(*self._ways_in("plain"), self._compile_button(diagnosis, proposal))),
        ]

    def open_files(self, paths: list[Path]) -> None:
        self._examine(paths[0])

    def begin(self) -> None:
        self._examine()

    def forget_outcome(self) -> None:
        super().forget_outcome()
        self._visit = self._cause = None

    def showEvent(self, event: QShowEvent) -> None:
        """Home sends people here after an update, and they should not have to ask again."""
        super().showEvent(event)
        QTimer.singleShot(0, self, self._examine_if_updated)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Paste):
            self._paste()
        else:
            super().keyPressEvent(event)

    def _verdicts(self, visit: _Visit) -> list[QWidget]:
        """Where nothing else is wrong, what keeps SageUp from its work is the verdict."""
        diagnosis, overview = visit.diagnosis, self.session.overview
        node_status = diagnosis.node_status_to_mention
        if overview is None or diagnosis.node_status is None:
            return [self._verdict(visit)]
        if overview.account.node_status != diagnosis.node_status:  # it has changed since the doctor looked
            return list(filter(None, (account_view.obstacle_banner(self), self._verdict(visit))))
        if overview.account.life.crash or diagnosis.node_status == JOB_FAILED:
            return [banner(overview.account.tone, overview.account.headline), self._verdict(visit)]
        if node_status is None:
            return [self._verdict(visit)]
        account = overview.account
        if diagnosis.unknown or diagnosis.symptom or any(each.id != KERNELS_MISSING for each in diagnosis.problems):
            return [self._verdict(visit), account_view.account_banner(self, overview)]
        remedy = account_view.remedy_button(self, overview)
        verdict = hero(account.tone, account.headline, account.detail, remedy, _report_button(diagnosis))
        next_step = None if diagnosis.only_files or diagnosis.leads_with_cause else diagnosis.next_step
        return [verdict, banner("info", next_step)] if next_step else [verdict]

    def _verdict(self, visit: _Visit) -> QWidget:
        diagnosis, proposal = visit.diagnosis, visit.proposal
        report = _report_button(diagnosis)
        if diagnosis.suspects:
            find = cause_view.find_button(self, diagnosis.symptom, self._show_cause, "hero")
            go = self._repair_button(diagnosis, proposal, "large") if proposal and proposal.plan.steps else None
            overview, off = self.session.overview, None
            is_suspect = any(each.id == "sageup" for each in diagnosis.suspects)
            if is_suspect and overview and overview.account.node_status.state == "active":
                off = account_view.switch_off_button(self, overview)
            return hero("warning", diagnosis.headline, diagnosis.next_step or "", find, off, go, report)
        if diagnosis.next_step and not diagnosis.leads_with_cause:
            return hero("info", diagnosis.headline, diagnosis.next_step, report)
        if diagnosis.verdict is Verdict.HEALTHY:
            return hero("ok", diagnosis.headline, _("SageUp found nothing that needs repair."), report)
        if proposal and proposal.plan.steps:
            go = self._repair_button(diagnosis, proposal, "hero")
            detail = _("You see what will change before it does, and you can undo it.")
            if not diagnosis.leads_with_cause or diagnosis.problems[0].is_by_hand:
                detail = _("This one may need your help: follow the steps below. Repair does what SageUp can do.")
            return hero("warning", diagnosis.headline, detail, go, report)
        detail = _("There is nothing that SageUp can repair by itself.")
        if visit.advice_leads:
            detail = diagnosis.problems[0].advice
        elif proposal is None:
            detail = _("To have SageUp repair what it can, first choose your ComfyUI on the Home page.")
        return hero("warning", diagnosis.headline, detail, report)

    def _repair_button(self, diagnosis: Diagnosis, proposal: Proposal, kind: ButtonStyle) -> Button:
        return Button(_("Repair"), partial(self._ask_and_repair, diagnosis, proposal), kind, "doctor")

    def _symptoms(self) -> MaybeWidget:
        """The user's word on what went wrong, which many logs do not show."""
        visit = self._visit
        if visit is None and self.session.overview is None:
            return None

        def choose(symptom: Symptom) -> None:
            if visit:
                self._visit = replace(visit, diagnosis=with_symptom(visit.diagnosis, symptom))
                self.redraw()
            else:
                self._examine(symptom=symptom)

        shown = visit.diagnosis.symptom if visit else None
        others = (Button(each.headline, partial(choose, each)) for each in Symptom if each is not shown)
        has_button = visit is not None and bool(visit.diagnosis.suspects)
        find = None if has_button else cause_view.find_button(self, shown, self._show_cause, "plain")
        return section(_("What went wrong?"), flow(*others, find))

    def _show_cause(self, cause: Cause | None) -> None:
        self._cause = cause

    def _outcome(self, repaired: InstallResult | None) -> list[MaybeWidget]:
        if repaired is None:
            return []
        undo = Button(_("Undo"), lambda: undoing.undo_changes(self), glyph="undo") if repaired.point else None
        if repaired.taken_out:
            return [banner("error", "\n".join([repaired.taken_out_message, *repaired.reasons]), undo)]
        return [banner("ok", " ".join([_("The changes are made. Try ComfyUI again."), *repaired.plan.notes]), undo)]

    def _ways_in(self, first: ButtonStyle) -> list[Button]:
        rest: ButtonStyle = "large" if first == "hero" else first
        has_install = self.session.overview is not None
        pick = partial(dialogs.pick_files, self, _("Open a log file"), "*.log *.txt *.md", self.open_files)
        return [
            *([Button(_("Check my ComfyUI"), self._examine, first, "search")] if has_install else []),
            Button(_("Paste a log"), self._paste, rest if has_install else first),
            Button(_("Open a log file"), pick, rest, "file"),
        ]

    def _compile_button(self, diagnosis: Diagnosis, proposal: Proposal | None) -> MaybeWidget:
        def work(monitor: Monitor) -> _Visit:
            return _visit_for(with_compile_test(diagnosis, monitor))

        go = partial(self.run, _("Testing compile nodes"), work, self._show, only_looking=True)
        return Button(_("Test compile nodes"), go, glyph="card") if proposal else None

    def _examine_if_updated(self) -> None:
        overview = self.session.overview
        if overview and self._visit is None and not self._messages and untested_updates(overview):
            self._examine()

    def _paste(self) -> None:
        if pasted := QGuiApplication.clipboard().text().strip():
            self._examine(pasted.encode("utf-8", "replace"))
        else:
            dialogs.tell(self, _("There is nothing to paste"), _("Select the text of the error and copy it first."))

    def _examine(self, log: Path | bytes | None = None, symptom: Symptom | None = None) -> None:
        folder = self.session.overview.layout if self.session.overview else None

        def work(monitor: Monitor) -> _Visit:
            if folder:
                return _visit_for(diagnose_folder(folder, monitor, log=log, symptom=symptom))
            return _visit_for(diagnose_log(log or b"", monitor))

        self.run(_("Looking for the cause"), work, self._show, only_looking=True, retry=log is None)

    def _ask_and_repair(self, diagnosis: Diagnosis, proposal: Proposal) -> None:
        def work(monitor: Monitor) -> _Visit:
            done = repair(proposal, monitor)
            return _visit_for(what_is_left(diagnosis, proposal, monitor), done)

        change = proposal.plan.torch_change
        dialogs.ask(
            self,
            _("Make these changes?"),
            *(plan_view.torch_consent(change) if change else ()),
            plan_view.steps_card(proposal.plan.steps),
            yes=_("Repair"),
            then=partial(self.run, _("Repairing"), work, self._show),
        )

    def _show(self, visit: _Visit) -> None:
        self._visit, self._cause = visit, None


def _report_button(diagnosis: Diagnosis) -> Button:
    return dialogs.report_button(_("Copy a report for help"), partial(help_report, diagnosis))


def _visit_for(diagnosis: Diagnosis, repaired: InstallResult | None = None) -> _Visit:
    return _Visit(diagnosis, propose_repair(diagnosis) if diagnosis.machine.layout else None, repaired)
