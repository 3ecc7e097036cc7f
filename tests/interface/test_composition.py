"""The user's plugins, combined with each other and with ours."""

from types import ModuleType

import numpy as np
import pytest
import torch
from own_project import FAST, method

import replaybench
from examples import write_examples
from replaybench.errors import ReplaybenchError
from replaybench.extend import Method
from replaybench.plugins.wrappers import wrap
from replaybench.tracking.mlflow_sync import _metrics

SMALL = FAST | {"backbone": "two_layers", "train_per_class": 40, "predict_over": "seen"}
ARC_OFF = {"adapter": "arc", "arc.beta": 1, "arc.gamma": 0}
HOOKED = (
    method("1", "import torch")
    + """
    def begin_segment(self):
        if self.segment.index:
            layers = self.model.backbone.layers
            layers[0] = Swapped(layers[0])

class Swapped(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x).flip(1)
"""
)
WRAPPER = """
from replaybench.declare import About
from replaybench.extend import Method
ABOUT = About("Mine", host="icarl")
class Mine(Method):
    def {}
"""
PROBE = """
import numpy as np
from replaybench.declare import About
from replaybench.extend import Probe
ABOUT = About("Mine")
class Mine(Probe):
    def after_step(self, steps):
        self.view.method.model(self.view.train.gather(self.view.train.pixels.new_ones(4).long()))

    def result(self):
        return {"a": np.float32(2), "b": np.array([1, np.nan])}
"""


@pytest.fixture
def add(project):
    """Add a plugin, called mine, to the manual's examples."""
    write_examples(project)
    listed = (project / "params.yaml").read_text()

    def write(source, kind="methods"):
        (project / "mine.py").write_text(source)
        (project / "params.yaml").write_text(listed.replace(f"{kind}: [", f"{kind}: [mine.py, "))

    return write


def run(**settings):
    return replaybench.run(**SMALL | settings)


@pytest.mark.slow
def test_an_adapter_gets_the_layers_that_its_host_really_has(add):
    add(HOOKED)
    alone, adapted = (run(method="mine", **more) for more in ({}, ARC_OFF))
    guesses = [replaybench.load_predictions(each).confidence for each in (alone, adapted)]
    assert np.allclose(*guesses, atol=1e-5)


def test_an_adapter_is_refused_where_the_head_is_not_what_predicts(add):
    with pytest.raises(ReplaybenchError, match="widening has its own `predict`"):
        run(method="widening", **ARC_OFF)


def test_a_wrapper_cannot_switch_off_a_hook_of_its_host(add):
    add(WRAPPER.format("extra_loss(self, batches): return 0.0"))
    with pytest.raises(ReplaybenchError, match=r"Call `super\(\).extra_loss`"):
        run(method="mine", **{"mine.host": "self_taught"})


def test_a_wrapper_cannot_overwrite_an_attribute_of_its_host(add):
    add(WRAPPER.format("end_segment(self): super().end_segment(); self.teacher = None"))
    with pytest.raises(ReplaybenchError, match=r"each other's `self\.teacher`"):
        run(method="mine")
    assert run(method="mine", **{"mine.host": "er"})["steps"] > 0


def test_a_wrapper_and_its_host_each_get_their_own_option_of_one_name(add):
    options = (
        "from replaybench.declare import BaseOptions\nclass Options(BaseOptions): weight: int = 3"
    )
    add(options + WRAPPER.format("setup(self): super().setup(); assert self.options.weight == 3"))
    alone = run(method="self_taught")
    wrapped = run(method="mine", **{"mine.host": "self_taught"})
    assert wrapped["weights_sha256"] == alone["weights_sha256"]


def test_a_wrapper_gets_the_new_class_of_a_host_that_was_imported_again():
    wrapper, module = type("Wrapper", (Method,), {}), ModuleType("wrapper")
    for version in 1, 2:
        host = type("Host", (Method,), {"version": version})
        assert wrap(wrapper, host, module).version == version


def test_a_wrappers_predict_is_not_replaced_by_its_hosts_export(add):
    add(WRAPPER.format("predict(self, x): return x.new_ones(len(x), 1) * x.new_tensor(range(4))"))
    model = replaybench.load_model(run(method="mine"))
    assert model(torch.zeros(1, 3, 12, 12))[0, :4].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["er", "mkd", "scr"])
@pytest.mark.slow
def test_an_own_augmentation_reaches_a_methods_own_views(add, name):
    given = {"method": name, "augment": True, "augmentation": "speckle", "max_steps": 2}
    assert len({run(**given, **{"speckle.size": size})["weights_sha256"] for size in (0, 1)}) == 2


def test_a_probe_cannot_change_training_and_may_return_numpys_numbers(add):
    add(PROBE, "probes")
    given = {"backbone": "narrow_resnet10", "max_steps": 2}
    plain, watched = run(**given), run(**given, probes=["mine"])
    assert all(plain[key] == watched[key] for key in ("weights_sha256", "tflops_measured"))
    assert watched["probes"] == {"mine": {"a": 2, "b": [1, None]}}


def test_a_logged_name_does_not_overwrite_a_metric_in_mlflow(add):
    record = run() | {"log": {"final_acc": {"step": [1], "value": [777.0]}}}
    found = {each.key: each.value for each in _metrics(record, 0)}
    assert (found["final_acc"], found["log/final_acc"]) == (record["final_acc"], 777)
