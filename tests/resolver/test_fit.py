from dataclasses import replace

import pytest

from app.resolver.fit import causes_in_versions, find_mismatches
from app.resolver.target import Target
from tests.support.plans import INDEX
from tests.support.shapes import pc

SAGE = "2.2.0+cu130torch2.10.0andhigher.post6"
FITTING = {"torch": "2.10.0+cu130", "triton_windows": "3.6.0.post26", "sageattention": SAGE}


@pytest.mark.parametrize(
    ("changes", "name", "cause"),
    [
        ({}, None, None),
        ({"sageattention": "2.2.0"}, None, None),  # built from source
        ({"card": None, "torch": "2.10.0+cpu", "sageattention": None}, None, None),
        ({"torch": "2.10.0+cpu"}, "torch", "torch-cpu-build"),
        ({"torch": "2.10.0+rocm7.2"}, "torch", "torch-cpu-build"),
        ({"torch": "2.10.0+cu126", "card": "12.0"}, "torch", "torch-gpu-arch-mismatch"),
        ({"driver": "573.24"}, "driver", "driver-too-old"),
        ({"torchvision": "0.25.0+cpu"}, "torchvision", "torch-family-mismatch"),
        ({"torchvision": "0.23.0+cu130"}, "torchvision", "torch-family-mismatch"),
        ({"triton_windows": "3.5.1.post24", "card": None}, "triton-windows", "triton-torch-mismatch"),
        ({"triton_windows": None}, "triton-windows", "triton-not-installed"),
        ({"triton": "3.1.0"}, "triton", "triton-duplicate"),
        ({"sageattention": "1.0.6"}, "sageattention", "sage-too-old"),
        ({"sageattention": "2.2.0+cu130torch2.9.0.post3"}, "sageattention", "sage-torch-abi-mismatch"),
        ({"sageattention": SAGE.replace("post6", "post5")}, "sageattention", "sage-build-faulty"),
        ({"card": "AMD Radeon RX 9070"}, "sageattention", "gpu-unsupported"),
    ],
)
def test_each_change_to_a_fitting_set_gives_its_one_mismatch(changes, name, cause):
    machine = replace(pc(**FITTING | changes), has_headers=True)
    found = [(each.name, each.cause) for each in find_mismatches(machine, INDEX.rules)]
    assert found == ([(name, cause)] if cause else [])


def test_a_log_cannot_show_that_a_package_is_absent():
    machine = pc(**FITTING | {"triton_windows": None, "driver": "573.24"})
    assert list(causes_in_versions(machine, Target.of(machine, INDEX))) == [("driver-too-old", "torch")]
