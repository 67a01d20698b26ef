from functools import partial
from pathlib import Path

import click

from app.cli.commands._changing import offering_to_wait, wait_option
from app.cli.output import Result, Terminal, folder_argument, job_command, offline_option, yes_option
from app.cli.report_text import describe_report
from app.cli.wishes import machine_option, plan_text, wish_options
from app.core.errors import SageUpError
from app.core.i18n import _
from app.core.plan import Missing, Origin
from app.jobs.add import supply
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
@click.option(
    "--file",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(path_type=Path, readable=False),
    help="One of the plan's downloads, which you have fetched yourself.",
)
def command(
    terminal: Terminal,
    folder: Path,
    yes: bool,
    wait: bool,
    machine_file: Path | None,
    wishes: Wishes,
    offline: bool,
    no_verify: bool,
    files: tuple[Path, ...] = (),
) -> Result:
    """Install what fits, prove it on the GPU, and take out what fails."""
    proposal = propose(folder, wishes, machine_file, online=None if offline else terminal.monitor)
    plan = proposal.plan
    if not plan.steps:
        if not proposal.is_fulfilled:
            raise SageUpError(plan.headline, plan_text(plan).removeprefix(plan.headline).strip())
        return Result(InstallResult(plan, None, None), _("Nothing to install: it is all there already."))
    taken = supply(plan, files, terminal.monitor)
    if strays := [file for file in files if file not in taken]:
        what = _("{file} is not one of the files that this plan downloads.").format(file=strays[0].name)
        raise SageUpError(what, _("To install a package file of your own, use: sageup add DIR FILE"))
    terminal.confirm(plan_text(plan), yes=yes)
    job = partial(install, proposal, terminal.monitor, offline=offline, prove=not no_verify)
    installed = offering_to_wait(terminal, lambda wait: job(wait=wait), wait=wait, yes=yes)
    return Result(installed, _text(installed), failed=installed.point is None)


def _missing_text(missing: Missing) -> str:
    artifact = missing.step.artifact
    address = artifact.location if artifact and artifact.origin is Origin.URL else None
    return "\n   ".join(
        filter(None, (_("Not done: {step}").format(step=missing.step.summary), missing.reason, address))
    )


def _text(installed: InstallResult) -> str:
    summary = installed.summary
    paragraphs = [
        describe_report(installed.report) if installed.report else f"{summary.headline}\n{summary.detail}",
        installed.taken_out_message,
        *installed.reasons,
        *map(_missing_text, installed.missing),
        _("To add what is missing, run this again later, set a proxy (sageup network), or bring the file (--file).")
        if installed.missing
        else "",
        _("Installed. To take it back, run: sageup undo DIR") if installed.point else "",
    ]
    return "\n\n".join(filter(None, paragraphs))
