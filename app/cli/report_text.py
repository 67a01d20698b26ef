"""A report, for the terminal."""

from app.cli.output import table
from app.core.i18n import _
from app.core.report import Report
from app.core.units import format_milliseconds
from app.verify.summary import describe_gain, describe_verdict, summarise


def describe_report(report: Report) -> str:
    checks = [(backend.label, describe_verdict(backend.verdict), backend.detail) for backend in report.backends]
    for name, check in (("Triton", report.triton), (_("ComfyUI starts"), report.comfy_starts)):
        if check:
            checks.append((name, _("passed") if check.passed else _("failed"), check.detail))
    labels = {backend.name: backend.label for backend in report.backends}
    races = [
        (
            race.model,
            format_milliseconds(race.before_ms),
            format_milliseconds(race.after_ms),
            describe_gain(race),
            labels.get(race.winner, race.winner),
        )
        for race in report.races
    ]
    heading = (_("One attention call of"), _("Before"), _("After"), "", _("Fastest"))
    summary = summarise(report)
    blocks = (
        table(checks),
        table([heading, *races]) if races else "",
        "\n".join(report.notes),
        f"{summary.headline}\n{summary.detail}",
    )
    return "\n\n".join(filter(None, blocks))
