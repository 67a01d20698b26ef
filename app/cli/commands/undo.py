from pathlib import Path

import click

from app.cli.commands._changing import offering_to_wait, wait_option
from app.cli.output import Result, Terminal, folder_argument, job_command, yes_option
from app.core.i18n import _
from app.jobs.undo import Undone, describe, history, undo


@job_command
@folder_argument
@click.option("--all", "everything", is_flag=True, help="Take back every change.")
@click.option("--steps", type=click.IntRange(min=1), default=1, help="How many changes to take back.")
@click.option("--force", is_flag=True, help="Go on even if the restore point has lost files.")
@yes_option
@wait_option
def command(
    terminal: Terminal, folder: Path, everything: bool, steps: int, force: bool, yes: bool, wait: bool
) -> Result:
    """Take back the last change. Needs no network, and no working ComfyUI."""
    points = history(folder)[: None if everything else steps]
    if not points:
        return Result(Undone(()), _("There is nothing to undo."))
    terminal.confirm("\n".join(_("To undo: {change}").format(change=describe(point)) for point in points), yes=yes)

    def job(wait: bool) -> Undone:
        return undo(folder, terminal.monitor, steps=len(points), wait=wait, force=force)

    undone = offering_to_wait(terminal, job, wait=wait, yes=yes)
    return Result(undone, "\n".join([_("Undone."), *undone.notes]))
