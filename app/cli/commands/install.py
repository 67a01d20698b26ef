from functools import partial
from pathlib import Path

import click

from app.cli.commands._changing import offering_to_wait, wait_option
from app.cli.output import Result, Terminal, folder_argument, job_command, offline_option, yes_option
from app.cli.report_text import describe_report
from app.cli.wishes import machine_option, plan_text, wish_options
from app.core.errors import SageUpError
from app.core.i18n import _
from app.jobs.install import InstallResult, install, propose
from app.resolver import Wishes


@job_command
@folder_argument
@yes_option
@wait_option
@machine_option
@wish_options
@offline_option
@click.option("--no-verify", is_flag=True, help="Leave out the test, as for a GPU that is not here.")
def command(
    terminal: Terminal,
    folder: Path,
    yes: bool,
    wait: bool,
    machine_file: Path | None,
    wishes: Wishes,
    offline: bool,
    no_verify: bool,
) -> Result:
    """Install what fits, prove it on the GPU, and take out what fails."""
    proposal = propose(folder, wishes, machine_file, online=None if offline else terminal.monitor)
    plan = proposal.plan
    if not plan.steps:
        if not proposal.is_fulfilled:
            raise SageUpError(plan.headline, plan_text(plan).removeprefix(plan.headline).strip())
        return Result(InstallResult(plan, None, None), _("Nothing to install: it is all there already."))
    terminal.confirm(plan_text(plan), yes=yes)
    job = partial(install, proposal, terminal.monitor, offline=offline, prove=not no_verify)
    installed = offering_to_wait(terminal, lambda wait: job(wait=wait), wait=wait, yes=yes)
    return Result(installed, _text(installed), failed=installed.point is None)


def _text(installed: InstallResult) -> str:
    summary = installed.summary
    paragraphs = [
        describe_report(installed.report) if installed.report else f"{summary.headline}\n{summary.detail}",
        installed.taken_out_message,
        *installed.reasons,
        _("Installed. To take it back, run: sageup undo DIR") if installed.point else "",
    ]
    return "\n\n".join(filter(None, paragraphs))
