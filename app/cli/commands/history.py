from pathlib import Path

import click

from app.cli.output import Result, Terminal, folder_argument, job_command, table, yes_option
from app.core.i18n import _
from app.core.units import format_bytes
from app.jobs.undo import describe, forget, history, recovered_files


@job_command
@folder_argument
@click.option("--delete", type=int, metavar="NUMBER", help="Delete this restore point and all older ones.")
@yes_option
def command(terminal: Terminal, folder: Path, delete: int | None, yes: bool) -> Result:
    """List the restore points, or delete old ones to free space."""
    if delete is not None:
        warning = _("Restore point {number} and all older ones will be deleted. They can then no longer be undone.")
        terminal.confirm(warning.format(number=delete), yes=yes)
        terminal.say(_("Freed {size}.").format(size=format_bytes(forget(folder, delete, terminal.monitor))))
    points = history(folder)
    rows = [
        (str(point.id), f"{point.created.astimezone():%Y-%m-%d %H:%M}", format_bytes(point.size), describe(point))
        for point in points
    ]
    recovered = recovered_files(folder)
    lines = [table(rows) or _("There are no restore points."), *recovered.values()]
    return Result({"points": points, "kept": list(recovered)}, "\n".join(lines))
