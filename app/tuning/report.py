"""A tuning as one HTML file that can be shared."""

from app.core.privacy import anonymous_title
from app.tuning.outcome import Tuning
from app.workflow.report import bullets, describe_setting, figure, page, paragraph, table


def render_tuning(found: Tuning) -> str:
    models = " + ".join(map(anonymous_title, found.models))
    setting = describe_setting(found.device, found.comfyui, found.torch)
    return page(
        found.headline,
        "faster" if found.after else "same",
        paragraph(found.detail),
        paragraph(" · ".join([anonymous_title(found.workflow), models, found.size, setting]), "quiet"),
        *(paragraph(line, "warning") for line in (*found.warnings, *found.advice_lines)),
        table(("", *found.arm_names), found.rows()) if found.after else "",
        bullets(use.line() for use in found.uses),
        *(figure(pair, *found.arm_names) for pair in found.pairs),
    )
