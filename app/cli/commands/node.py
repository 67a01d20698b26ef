from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from app.cli.output import Result, Terminal, folder_argument, job_command
from app.core.i18n import _
from app.jobs.inspect import load_machine
from app.jobs.node import QUALITIES, last_run, read_settings, require_node, save_settings


@job_command
@folder_argument
@click.option("--on/--off", "enabled", default=None, help="Whether the node takes over attention.")
@click.option("--quality", type=click.Choice(list(QUALITIES)), help="exact uses unquantised backends only.")
@click.option(
    "--keep-workflow-choice/--replace-workflow-choice",
    default=None,
    help="Whether attention that a node or a model file chose is left alone.",
)
def command(
    terminal: Terminal,
    folder: Path,
    enabled: bool | None,
    quality: str | None,
    keep_workflow_choice: bool | None = None,
) -> Result:
    """Show or change the node's settings, and show what served the last run."""
    layout = require_node(load_machine(folder))
    before = read_settings(layout)
    asked: dict[str, Any] = {"enabled": enabled, "quality": quality, "keep_workflow_choice": keep_workflow_choice}
    settings = replace(before, **{name: value for name, value in asked.items() if value is not None})
    if settings != before:
        save_settings(layout, settings)
    state = _("The node is on. Quality: {quality}.") if settings.enabled else _("The node is off. Quality: {quality}.")
    lines = [state.format(quality=_(QUALITIES[settings.quality]))]
    if settings.keep_workflow_choice:
        lines.append(_("Where a node or a model file chooses the attention, SageUp does not replace it."))
    if run := last_run(layout):
        lines.append(_("Last run in ComfyUI: {time}").format(time=f"{run.finished:%Y-%m-%d %H:%M}"))
        lines += (f"  {line}" for line in run.counts.lines())
    else:
        lines.append(_("Nothing has run in ComfyUI since the node was installed."))
    last = run and {"finished": run.finished, "calls": run.counts.by_backend, **vars(run.counts)}
    return Result({**vars(settings), "last_run": last}, "\n".join(lines))
