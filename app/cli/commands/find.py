from app.cli.output import Result, Terminal, job_command, table
from app.comfy.layout import address_of
from app.core.i18n import _
from app.jobs.inspect import find_installs


@job_command
def command(terminal: Terminal) -> Result:
    """List the ComfyUI installs on this PC."""
    installs = find_installs(terminal.monitor)
    nothing = _("No ComfyUI was found. Name its folder yourself, or get one with: sageup get-comfyui FOLDER")
    return Result({"installs": installs}, table((each.kind, str(address_of(each))) for each in installs) or nothing)
