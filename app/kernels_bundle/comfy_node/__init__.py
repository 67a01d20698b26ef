"""SageUp's ComfyUI node. It needs no change to any workflow; SageUp's Undo removes it.

Nothing here touches the GPU or loads a backend while ComfyUI starts.
"""

from . import api, badge, hooks, job_record, start_record, state
from .graph_nodes import SageUpAttention, SageUpCapture
from .runs import Runs

NODE_CLASS_MAPPINGS = {"SageUpAttention": SageUpAttention, "SageUpCapture": SageUpCapture}
NODE_DISPLAY_NAME_MAPPINGS = {"SageUpAttention": "SageUp Attention", "SageUpCapture": "SageUp Capture (internal)"}
WEB_DIRECTORY = "web"

_runs = Runs()
hooks.install(_runs)
job_record.record_jobs(state.folder())
api.add_routes(_runs)
badge.add_routes()
start_record.record_start(state.folder())
