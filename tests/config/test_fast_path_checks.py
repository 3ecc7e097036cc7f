"""The reference runs compare the C kernels and graph capture with plain PyTorch."""

import json

import pytest
import reference_runs
import torch

from replaybench.core.capture import CapturingStepper
from replaybench.models.backbone import Backbone
from replaybench.models.kernels import library

STORED = json.loads(reference_runs.FILE.read_text())
SMALLEST = ["narrow_resnet10"]


@pytest.fixture
def kernels():
    try:
        library.load(8)
    except library.UnavailableError as error:
        pytest.skip(str(error))


def test_kernels_whose_gradient_is_off_by_one_percent_are_found(lab, kernels, monkeypatch):
    assert reference_runs.kernel_faults(lab, SMALLEST) == []
    use_kernels = Backbone.use_kernels

    def faulty(backbone, compiled):
        use_kernels(backbone, compiled)
        if compiled:
            next(backbone.parameters()).register_hook(lambda gradient: 1.01 * gradient)

    monkeypatch.setattr(Backbone, "use_kernels", faulty)
    (fault,) = reference_runs.kernel_faults(lab, SMALLEST)
    assert "stem" in fault and "off by 1.0%" in fault


@pytest.mark.slow
def test_a_graph_that_is_replayed_on_wrong_inputs_is_found(lab, monkeypatch):
    replay = CapturingStepper._replay

    def faulty(stepper, graph, vector):
        return replay(stepper, graph, vector if graph.checks_left else torch.zeros_like(vector))

    monkeypatch.setattr(CapturingStepper, "_replay", faulty)
    assert "er_ace when captured: moved" in reference_runs.capture_faults(lab, STORED, ["er_ace"])
