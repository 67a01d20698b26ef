from pathlib import Path

import click

from app.cli.output import Result, Terminal, folder_argument, job_command, table
from app.core.errors import SageUpError
from app.core.i18n import _
from app.jobs.compare import RUN_SECONDS, PaidNodes, Wanted, compare, save_report
from app.verify.backends import BACKENDS
from app.workflow.comparison import Comparison, describe_similarity


@job_command
@folder_argument
@click.argument("rest", metavar="[WORKFLOW] [-- COMFYUI_FLAGS]", nargs=-1)
@click.option(
    "--runs", type=click.IntRange(2, 100), help="Timed runs in each arm. Default: 2 to 5, by the job's length."
)
@click.option("--time-limit", type=click.IntRange(1), default=RUN_SECONDS, metavar="SECONDS", help="For each run.")
@click.option("--report", type=click.Path(path_type=Path), metavar="FILE", help="Where to save the HTML report.")
@click.option("--allow-paid", is_flag=True, help="Run nodes that call paid online services without asking.")
@click.option("--against", type=click.Choice(BACKENDS), help="Time this backend in place of ComfyUI's own attention.")
def command(
    terminal: Terminal,
    folder: Path,
    rest: tuple[str, ...],
    runs: int | None,
    time_limit: int,
    report: Path | None,
    allow_paid: bool,
    against: str | None,
) -> Result:
    """Time a workflow without and with SageUp. WORKFLOW is a PNG, WebP, MP4 or JSON file; by default, the last one."""
    workflow = Path(rest[0]) if rest and not rest[0].startswith("--") else None
    flags = rest[1:] if workflow else rest
    if flags and not flags[0].startswith("--"):
        raise click.UsageError("Name one workflow. ComfyUI's own flags go after --.")
    if report and (report.exists() or not report.parent.is_dir()):
        what = _("The report cannot be saved as {path}.").format(path=report)
        raise SageUpError(what, _("Choose a new name in a folder that you may write to."))

    def consent(question: PaidNodes) -> None:
        try:
            terminal.confirm(question.what, yes=allow_paid)
        except SageUpError:
            raise SageUpError(question.what, _("To agree to the cost, run the command with --allow-paid.")) from None

    found = compare(folder, Wanted(workflow, flags, runs, time_limit, against), terminal.monitor, consent)
    saved = save_report(found, report)
    shown = ("workflow", "device", "against", "before", "after", "similarity", "speedup", "verdict", "warnings")
    data = {name: getattr(found, name) for name in shown} | {"calls": found.after.counts.by_backend, "report": saved}
    return Result(data, _describe(found, saved))


def _describe(found: Comparison, report: Path) -> str:
    lines = [
        found.headline,
        "",
        table([("", *found.arm_names), *found.rows()]),
        found.method,
        "",
        *found.call_lines(),
        *([] if found.similarity is None else [describe_similarity(found.similarity)]),
        *(_("Warning: {text}").format(text=warning) for warning in found.warnings),
        _("Report: {path}").format(path=report),
    ]
    return "\n".join(lines)
