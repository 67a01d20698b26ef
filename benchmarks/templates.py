"""Whether each of ComfyUI's official templates gets a plan for tuning or a plain reason.

    pip install --target FOLDER comfy-cli comfyui-workflow-templates-json
    PYTHONPATH=FOLDER python benchmarks/templates.py PORT

PORT is that of a running ComfyUI, which is asked only what its nodes take and give. The templates are saved from the
web page, and comfy-cli converts them here, since the page itself would take an hour. Exits with 1 if any crashes.
"""

import json
import logging
import sys
import traceback
from collections import Counter
from importlib.resources import files

from comfy_cli.workflow_to_api import convert_ui_to_api

from app.core.errors import SageUpError
from app.tuning.plan import plan_tuning
from app.workflow.client import Comfy
from app.workflow.files import as_graph
from app.workflow.graph import prepare

NOT_CONVERTED, CRASH = "Does not convert for this ComfyUI", "CRASH"


def outcome(saved, catalogue):
    subgraphs = saved.get("definitions", {}).get("subgraphs", [])
    known = {
        *catalogue,
        *(subgraph["id"] for subgraph in subgraphs),
        "Note",
        "MarkdownNote",
        "Reroute",
        "PrimitiveNode",
    }
    if any(node["type"] not in known for graph in (saved, *subgraphs) for node in graph["nodes"]):
        return NOT_CONVERTED
    try:
        graph = as_graph(convert_ui_to_api(saved, catalogue))
    except Exception:
        return NOT_CONVERTED
    try:
        plan = plan_tuning(prepare(graph or {}, catalogue))
    except SageUpError as reason:
        return reason.what
    except Exception:
        traceback.print_exc()
        return CRASH
    return "A plan" if plan.steps else "A plan, with the steps counted only as they run"


def main():
    logging.getLogger("comfy_cli").setLevel(logging.ERROR)
    catalogue, names = Comfy(int(sys.argv[1])).request("/object_info"), {}
    for file in files("comfyui_workflow_templates_json").joinpath("templates").iterdir():
        saved = json.loads(file.read_bytes()) if file.name.endswith(".json") else None
        if isinstance(saved, dict) and "nodes" in saved:
            names.setdefault(outcome(saved, catalogue), []).append(file.name.removesuffix(".json"))
    for text, count in Counter({text: len(group) for text, group in names.items()}).most_common():
        print(f"{count:4}  {text}\n      such as {', '.join(sorted(names[text])[:: max(1, count // 12)])}")
    return int(CRASH in names)


if __name__ == "__main__":
    sys.exit(main())
