"""Whose code an error came from, and whether Sage or SageUp had a part in it."""

import re
import sys
from dataclasses import dataclass
from enum import StrEnum

from app.core.machine import NODE_FOLDER
from app.doctor.logs.log import Log


class OwnerKind(StrEnum):
    NODE = "node"
    PACKAGE = "package"
    COMFYUI = "comfyui"
    SAGEUP = "sageup"


@dataclass(frozen=True)
class Blame:
    owner: str | None = None
    kind: OwnerKind | None = None
    node: str | None = None
    """The custom node that was running, or else the node that ComfyUI's report names."""
    sage: bool | None = None
    """Whether SageAttention or Triton was among the frames. None where there are no frames to tell by."""
    sageup: bool | None = None
    suspects: tuple[str, ...] = ()
    """The modules and nodes that the message and then the frames name, the likeliest first."""


_NODE = re.compile(r"custom_nodes[\\/]+([^\\/\"':]+?)(?:\.py)?(?=[\\/\"':]| module for|\s*$)")
_PACKAGE = re.compile(r"(?:site|dist)-packages[\\/]+(\w+)")
_COMFYUI = re.compile(
    r"[/'](comfy(_\w+)?|api_server|app)/|[/'](execution|nodes|server|folder_paths|latent_preview|node_helpers)\.py"
    r"|comfyui[^/']*/\w+\.py"
)
_NODE_TYPE = re.compile(r"(?:Node Type:\W*|when executing )([^\n*:]+)")
_MODULE = re.compile(r"(?:no module named|module|from|package|metadata was found for) '(\w+)|\b([a-z][\w-]+)[<>=]=\d")
_OF_SAGE = re.compile(r"sageattention|sageattn|sage_func|attention_sage|sage attention|/triton/")
_OF_TORCH = re.compile(r"\b(c10|at)::|(cuda|hip|cudnn) error|cu(blas|dnn)_status|or one of its dependencies\.$")
_PACKAGE_IN_MESSAGE = (
    re.compile(r"^([a-z]\w+)\.[\w.]*(error|exception)\w*: "),
    re.compile(r"(?:no module named|module|cannot import name '\w+' from) '([a-z]\w+)"),
    re.compile(r"\b(triton|onnxruntime|opencv|xformers)\b[^ ]*\.(cpp|cc|cu|h):\d"),
)
_OF_COMFYUI = ("comfy", "comfy_api", "comfy_extras", "comfy_execution", "execution", "nodes", "folder_paths")
_DISPATCH = re.compile(r"/execution\.py.* in \w*(execute|output_data|node_over_list|process_inputs)")
_OURS = ("sageup_kernels", NODE_FOLDER)
# These report their callers' mistakes, such as a tensor of the wrong shape.
_MESSENGERS = re.compile(
    r"-packages/(einops|numpy|pil|safetensors|tqdm|requests|urllib3|aiohttp|typing_extensions"
    r"|torch/(nn|utils|amp|autograd|functional|serialization|overrides|_tensor|_ops|_library|_compile|_dynamo/eval_))"
    rf"|/{NODE_FOLDER}/(hooks|runs|takeover)\.py"  # every job passes through these
)


def blame(log: Log, position: int) -> Blame:
    """Reads the error at this line by its frames, from the failing one outwards, or else by the paths in its text."""
    trace = log.trace(position)
    frames = [at for at in trace if "node type" not in log.plain[at]]
    if not (frames and log.is_crash_frame(frames[0])):
        frames.reverse()
    places = frames or [position]
    telling = [at for at in places if not _MESSENGERS.search(log.plain[at])]
    owners = [owner for at in (*telling, *places) if (owner := _owner(log, at)) and (at in telling or not _ours(owner))]
    nodes = [name for name, kind in owners if kind is OwnerKind.NODE]
    nearby = (*trace, *range(max(0, position - 3), position + 1))
    nodes += (match[1].strip() for at in nearby if (match := _NODE_TYPE.search(log.original(at))))
    # ComfyUI's own frames also end a stack that was cut short, so a message that names another package knows better.
    message = " ".join(log.plain[position : position + 1 + log.plain[position].endswith(":")])
    named = _owner_of_message(message)
    name, kind = owners[0] if owners else named
    if kind is OwnerKind.COMFYUI and frames and position < frames[0]:
        if named[0]:
            name, kind = named
        elif _DISPATCH.search(log.plain[frames[0]]):
            name, kind = (nodes[0], OwnerKind.NODE) if nodes else (None, None)
    modules = [match[1] or match[2] for match in _MODULE.finditer(message)]
    of_sage = any(_OF_SAGE.search(log.plain[at]) for at in (position, *frames))
    return Blame(
        name,
        kind,
        nodes[0] if nodes else None,
        of_sage or (False if frames else None),
        any(map(_ours, owners)) or (False if frames else None),
        tuple(dict.fromkeys((*modules, *(name for name, _kind in owners)))),
    )


def _owner_of_message(line: str) -> tuple[str | None, OwnerKind | None]:
    for pattern in _PACKAGE_IN_MESSAGE:
        if (named := pattern.search(line)) and named[1] not in sys.stdlib_module_names:
            return ("ComfyUI", OwnerKind.COMFYUI) if named[1] in _OF_COMFYUI else (named[1], OwnerKind.PACKAGE)
    return ("torch", OwnerKind.PACKAGE) if _OF_TORCH.search(line) else (None, None)


def _ours(owner: tuple[str, OwnerKind]) -> bool:
    return owner[1] is OwnerKind.SAGEUP


def _owner(log: Log, position: int) -> tuple[str, OwnerKind] | None:
    for pattern, kind in ((_PACKAGE, OwnerKind.PACKAGE), (_NODE, OwnerKind.NODE)):
        if match := pattern.search(log.original(position)):
            return ("SageUp", OwnerKind.SAGEUP) if match[1] in _OURS else (match[1].strip(), kind)
    return ("ComfyUI", OwnerKind.COMFYUI) if _COMFYUI.search(log.plain[position]) else None
