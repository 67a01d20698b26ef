"""A comparison as one HTML file that can be shared: it loads nothing, and names no person and no folder."""

import base64
import hashlib
import html

from app import __version__
from app.core.i18n import _, current_language
from app.core.privacy import anonymous_title
from app.workflow.comparison import Comparison, Picture, PicturePair, describe_similarity

_SCRIPT = """
for (const slider of document.querySelectorAll("input"))
  slider.oninput = () => slider.parentNode.style.setProperty("--at", slider.value + "%");
"""
_STYLE = """
:root { color-scheme: light dark; --line: #8884; --accent: #2f8f5b; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0; } h1.faster { color: var(--accent); } p, li, h2 { overflow-wrap: anywhere; }
.quiet { opacity: .7; margin-top: .25rem; }
.warning { border-left: 4px solid #d9920a; background: #d9920a22; padding: .5rem 1rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: start; padding: .5rem; border-bottom: 1px solid var(--line); }
figure { --at: 50%; margin: 0; max-width: 40rem; } .stack { display: grid; position: relative; }
.stack img { grid-area: 1 / 1; width: 100%; } .stack img + img { clip-path: inset(0 0 0 var(--at)); }
.stack::after { content: ""; position: absolute; inset: 0 auto 0 var(--at); border-left: 2px solid #fff; }
input { width: 100%; margin: .5rem 0; accent-color: var(--accent); }
figcaption { display: flex; justify-content: space-between; }
"""


def render_report(comparison: Comparison) -> str:
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    setting = f"{comparison.device} · ComfyUI {comparison.comfyui} · PyTorch {comparison.torch} · SageUp {__version__}"
    rows = [_row("th", ("", *comparison.arm_names)), *(_row("td", row) for row in comparison.rows())]
    parts = [
        f'<!doctype html>\n<html lang="{current_language().replace("_", "-")}"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        _tag("title", f"SageUp: {comparison.headline}"),
        f"<style>{_STYLE}</style>",
        _tag("h1", comparison.headline, comparison.verdict),
        _tag("p", f"{anonymous_title(comparison.workflow)} · {setting}", "quiet"),
        *(_tag("p", warning, "warning") for warning in comparison.warnings),
        f"<table>{''.join(rows)}</table>",
        _tag("p", comparison.method, "quiet"),
        f"<ul>{''.join(_tag('li', line) for line in comparison.call_lines())}</ul>",
        *(_figure(pair, *comparison.arm_names) for pair in comparison.pairs),
        f"<script>{_SCRIPT}</script></html>\n",
    ]
    return "\n".join(parts)


def _tag(name: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"


def _row(cell: str, texts: tuple[str, ...]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"


def _figure(pair: PicturePair, before: str, after: str) -> str:
    def image(picture: Picture, label: str) -> str:
        return f'<img alt="{html.escape(label)}" src="data:image/png;base64,{base64.b64encode(picture.png).decode()}">'

    return (
        f"{_tag('h2', anonymous_title(pair.title))}{_tag('p', describe_similarity(pair.similarity))}"
        f'<figure><div class="stack">{image(pair.before, before)}{image(pair.after, after)}</div>'
        f'<input type="range" aria-label="{html.escape(_("Move the divider"))}">'
        f"<figcaption>{_tag('span', before)}{_tag('span', after)}</figcaption></figure>"
    )
