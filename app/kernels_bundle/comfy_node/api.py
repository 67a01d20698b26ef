"""What the app asks of the node over ComfyUI's own server. No route reads or writes a file."""

import asyncio
import uuid
from typing import Any

from aiohttp import web
from server import PromptServer

from . import pictures, trials
from .runs import Runs

PROTOCOL = 1
_MOST_HANDOVERS = 4
_handovers: dict[str, dict[str, Any]] = {}


def add_routes(runs: Runs) -> None:
    async def farewell(request: web.Request) -> web.Response:
        """The app is about to end a ComfyUI that it started, which must not pass for a backend's crash."""
        runs.expect_to_be_ended()
        return web.json_response({})

    routes = PromptServer.instance.routes
    routes.get("/sageup/hello")(_hello)
    routes.post("/sageup/farewell")(farewell)
    routes.get("/sageup/trials/{id}")(_trial)
    routes.post("/sageup/likeness")(_likeness)
    routes.post("/sageup/handovers")(_offer)
    routes.get("/sageup/handovers/{token}")(_handover)
    routes.post("/sageup/handovers/{token}")(_answer)


async def _hello(request: web.Request) -> web.Response:
    return web.json_response({"protocol": PROTOCOL})


async def _trial(request: web.Request) -> web.Response:
    trial = trials.finished.get(request.match_info["id"])
    return web.json_response(trial and trial.result)


async def _likeness(request: web.Request) -> web.Response:
    """Says how alike two runs' pictures are, and then forgets them."""
    asked = await request.json()
    before, after = (trials.finished.pop(str(asked.get(arm)), None) for arm in ("before", "after"))
    if before is None or after is None:
        return web.json_response([])

    def judge(name: str) -> dict[str, Any]:
        pair = {"before": before.pictures[name], "after": after.pictures[name]}
        shown = {arm: {"png": pictures.as_png(frames), "flaw": pictures.flaw(frames)} for arm, frames in pair.items()}
        return {"name": name, "similarity": pictures.similarity(*pair.values()), **shown}

    names = sorted(before.pictures.keys() & after.pictures.keys())
    return web.json_response([await asyncio.to_thread(judge, name) for name in names])


async def _offer(request: web.Request) -> web.Response:
    """Holds a workflow in the UI's format until the web page has converted it."""
    token = uuid.uuid4().hex
    _handovers[token] = {"workflow": await request.json(), "answer": None}
    for old in list(_handovers)[:-_MOST_HANDOVERS]:
        del _handovers[old]
    return web.json_response({"token": token})


async def _handover(request: web.Request) -> web.Response:
    handover = _held(request)
    return web.json_response(handover["answer" if "answer" in request.query else "workflow"])


async def _answer(request: web.Request) -> web.Response:
    _held(request)["answer"] = await request.json()
    return web.json_response({})


def _held(request: web.Request) -> dict[str, Any]:
    if request.match_info["token"] not in _handovers:
        raise web.HTTPNotFound
    return _handovers[request.match_info["token"]]
