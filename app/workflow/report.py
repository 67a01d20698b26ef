"""A result as one HTML file that can be shared: it loads nothing, and names no person and no folder."""

import base64
import hashlib
import html
from collections.abc import Iterable

from app import __version__
from app.core.i18n import _, current_language
from app.core.privacy import anonymous_title
from app.workflow.comparison import Comparison, PicturePair
from app.workflow.likeness import describe_likeness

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
.wide { max-width: none; margin-bottom: 1rem; } .wide img { width: 100%; }
figcaption { display: flex; justify-content: space-between; }
"""


def render_report(comparison: Comparison) -> str:
    setting = describe_setting(comparison.device, comparison.comfyui, comparison.torch)
    return page(
        comparison.headline,
        comparison.verdict,
        paragraph(f"{anonymous_title(comparison.workflow)} · {setting}", "quiet"),
        *(paragraph(warning, "warning") for warning in comparison.warnings),
        table(("", *comparison.arm_names), comparison.rows()),
        paragraph(comparison.method, "quiet"),
        bullets(comparison.call_lines()),
        *(figure(pair, *comparison.arm_names) for pair in comparison.pairs),
    )


def page(headline: str, verdict: str, *body: str) -> str:
    """A whole report. `body` is HTML from the functions below, which escape all that they are given."""
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
    parts = [
        f'<!doctype html>\n<html lang="{current_language().replace("_", "-")}"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"""<meta http-equiv="Content-Security-Policy" content="{policy}script-src 'sha256-{digest}'">""",
        _tag("title", f"SageUp: {headline}"),
        f"<style>{_STYLE}</style>",
        _tag("h1", headline, verdict),
        *body,
        f"<script>{_SCRIPT}</script></html>\n",
    ]
    return "\n".join(parts)


def describe_setting(device: str, comfyui: str, torch: str) -> str:
    return f"{device} · ComfyUI {comfyui} · PyTorch {torch} · SageUp {__version__}"


def paragraph(text: str, style: str = "") -> str:
    return _tag("p", text, style)


def bullets(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(_tag('li', line) for line in lines)}</ul>"


def table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return f"<table>{_row('th', heading)}{''.join(_row('td', row) for row in rows)}</table>"


def figure(pair: PicturePair, before: str, after: str) -> str:
    """Two videos side by side or two pictures under a slider, and their sounds."""
    parts = [_tag("h2", anonymous_title(pair.title)), paragraph(describe_likeness(pair))]
    caption = f"<figcaption>{_tag('span', before)}{_tag('span', after)}</figcaption>"
    if pair.animation:
        parts.append(f'<figure class="wide">{_image("webp", pair.animation, f"{before} | {after}")}{caption}</figure>')
    if pair.before.png:
        parts.append(
            f'<figure><div class="stack">{_image("png", pair.before.png, before)}{_image("png", pair.after.png, after)}'
            f'</div><input type="range" aria-label="{html.escape(_("Move the divider"))}">{caption}</figure>'
        )
    for label, wav in ((before, pair.before.wav), (after, pair.after.wav)):
        if wav:
            parts.append(f'{paragraph(label, "quiet")}<audio controls src="{_data("audio/wav", wav)}"></audio>')
    return "".join(parts)


def _tag(name: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{name}{attribute}>{html.escape(text)}</{name}>"


def _row(cell: str, texts: tuple[str, ...]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"


def _image(kind: str, content: bytes, label: str) -> str:
    return f'<img alt="{html.escape(label)}" src="{_data(f"image/{kind}", content)}">'


def _data(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
