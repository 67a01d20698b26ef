"""A script written against a release finds its commands, flags, JSON fields and routes in every later one."""

import json
from pathlib import Path

import pytest

from tests.support.release_snapshot import command_line, json_fields, node_routes


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/interfaces.json")), ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_bytes())


def still_takes(old, new):
    return (
        new["values"] == old["values"]
        and (old["required"] or not new["required"])
        and (new["repeats"] or not old["repeats"])
        and (not new["choices"] or (old["choices"] and set(old["choices"]) <= set(new["choices"])))
    )


def test_commands_take_all_that_they_took_and_ask_for_no_more(released):
    today = command_line()
    for name, old in released["commands"].items():
        new = today[name]
        for flag, description in old["flags"].items():
            assert flag in new["flags"] and still_takes(description, new["flags"][flag]), f"{name} {flag}"
        count = len(old["arguments"])
        assert len(new["arguments"]) >= count and all(map(still_takes, old["arguments"], new["arguments"])), name
        added = [*new["arguments"][count:], *(new["flags"][flag] for flag in new["flags"].keys() - old["flags"].keys())]
        assert not any(each["required"] for each in added), name


def test_json_has_all_the_fields_that_it_had(released, tmp_path):
    today = json_fields(tmp_path)
    lost = [
        f"{title}: {field}" for title, old in released["json"].items() for field in old if field not in today[title]
    ]
    assert not lost, "\n".join(lost)


def test_the_node_declares_all_the_routes_that_it_had(released):
    assert set(released["routes"]) <= set(node_routes())
