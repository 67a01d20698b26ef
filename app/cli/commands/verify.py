from pathlib import Path

from app.cli.output import Result, Terminal, folder_argument, job_command
from app.cli.report_text import describe_report
from app.jobs.install import check
from app.verify.summary import summarise


@job_command
@folder_argument
def command(terminal: Terminal, folder: Path) -> Result:
    """Test every attention backend on the GPU, and race them."""
    report = check(folder, terminal.monitor)
    return Result(report, describe_report(report), failed=summarise(report).tone == "error")
