"""Logs made up line by line, and the forms in which logs really arrive."""

import json
import textwrap
from pathlib import Path

from app.core.events import Monitor
from app.jobs.doctor import diagnose_log

EXAMPLES = Path(__file__).parents[1] / "cases/logs"
_LABELS = json.loads((EXAMPLES / "expected.json").read_bytes())
EXPECTED = {name: row["causes"] for name, row in _LABELS.items()}
UNKNOWN_ERRORS = {name for name, row in _LABELS.items() if row.get("unknown_error")}
ROOT = "D:\\ComfyUI_windows_portable"
START = f"{ROOT}>.\\python_embeded\\python.exe -s ComfyUI\\main.py --windows-standalone-build"
DONE = "100%|██████████| 20/20 [00:05<00:00,  3.86it/s]"


def example(name):
    return (EXAMPLES / name).read_text("utf-8")


def diagnose(log):
    return diagnose_log(log.encode() if isinstance(log, str) else log, Monitor())


def causes_of(log):
    return [each.id for each in diagnose(log).causes]


def banner(card="NVIDIA GeForce RTX 4090", torch="2.8.0+cu128", attention="pytorch", early=""):
    return (
        f"{early}\nCheckpoint files will always be loaded safely.\nTotal VRAM 24564 MB, total RAM 65298 MB\n"
        f"pytorch version: {torch}\nDevice: cuda:0 {card} : cudaMallocAsync\nUsing {attention} attention\n"
        "Python version: 3.12.10 [MSC v.1943 64 bit (AMD64)]\nComfyUI version: 0.3.60\n"
    )


def trace(error, *frames):
    """A frame is `path` or `path:function`, below ComfyUI's folder if it starts with / and else in site-packages."""
    lines = ["Traceback (most recent call last):"]
    for path, _colon, function in (frame.partition(":") for frame in frames):
        folder = "ComfyUI" if path[0] == "/" else "python_embeded/Lib/site-packages/"
        place = f"{ROOT}/{folder}{path}".replace("/", "\\")
        lines += [f'  File "{place}", line 12, in {function or "forward"}', "    out = step(x)", "          ^^^^^^^"]
    return "\n".join([*lines, error, ""])


def job(*lines, **machine):
    start = "Starting server\n\nTo see the GUI go to: http://127.0.0.1:8188\ngot prompt\n"
    return banner(**machine) + start + "\n".join(lines) + "\nPrompt executed in 14.62 seconds\n"


def failed_job(error, *frames, before="", **machine):
    heading = f"!!! Exception during processing !!! {error.partition(': ')[2]}"
    return job(before, heading, trace(error, "/execution.py:execute", *frames), **machine)


def report(node, error, *frames):
    kind, _colon, message = error.partition(": ")
    stack = trace("", *frames).partition("\n")[2]
    return (
        f"# ComfyUI Error Report\n## Error Details\n- **Node ID:** 3\n- **Node Type:** {node}\n"
        f"- **Exception Type:** {kind}\n- **Exception Message:** {message}\n## Stack Trace\n```\n{stack}```\n"
        f"## System Information\n- **PyTorch Version:** 2.8.0+cu128\n## Logs\n```\n{START}\n{banner()}```\n"
    )


def _prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


def _error_report(text):
    workflow = json.dumps({"nodes": [{"note": "If you see No module named 'triton' or torch.OutOfMemoryError, ask."}]})
    return (
        f"# ComfyUI Error Report\n## System Information\n- **OS:** nt\n## Logs\n```\n{text}\n```\n"
        f"## Attached Workflow\n```\n{workflow}\n```\n\n## Additional Context\n(Please add any additional context)\n"
    )


def _console(text, width=100):
    return "\n".join(line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width))


def flattened(text):
    return " ".join(text.split())


FORMS = {
    "manager": _prefixed("[2026-03-01 10:00:00.123] "),
    "swarm": _prefixed("2026-03-01 10:00:00.123 [Warning] [ComfyUI-0/STDERR] "),
    "quoted": _prefixed("> "),
    "colours": lambda text: "".join(f"\x1b[32m[INFO]\x1b[0m \x1b[31m{line}\x1b[0m\r\n" for line in text.splitlines()),
    "progress": _prefixed("  5%|▌         | 1/20 [00:01<00:19,  1.00it/s]\r 10%|█         | 2/20 [00:02<00:18]"),
    "powershell": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-be"),
    "oem": lambda text: text.replace("could not be found", "не найден").encode("cp866", "replace"),
    "report": _error_report,
    "console": _console,
    "mail": lambda text: "\n".join(
        textwrap.fill(line, 160, break_long_words=False, break_on_hyphens=False) for line in text.splitlines()
    ),
    "curly": lambda text: text.replace("'", "’").replace('"', "”"),
}
