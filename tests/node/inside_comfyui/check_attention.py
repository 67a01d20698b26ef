"""The attention lever beside torch.compile."""

import torch

from sageup_node.levers.attention import AttentionLever
from sageup_protocol.settings import NodeSettings


def test_a_compiled_model_is_traced_again_after_a_switch_and_not_after_a_turn_of_the_dial():
    graphs, lever, counts = [], AttentionLever(), []
    model = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    for settings in (NodeSettings(), NodeSettings(quality="exact"), NodeSettings(enabled=False)):
        lever.settings_changed(settings)
        model(torch.ones(2))
        counts.append(len(graphs))
    assert counts == [1, 1, 2]
