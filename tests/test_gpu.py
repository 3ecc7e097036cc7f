"""These need a CUDA GPU, and skip without one."""

import json

import pytest
import torch
from support import CONTRACTS, Lab, flat_weights

from replaybench.jobs.devices import Lane, Mode
from replaybench.jobs.order import Order
from replaybench.jobs.pack import Pack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LONGER = {"train_per_class": 60, "buffer": 60}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    lab = Lab(tmp_path)

    def train(folder, *members):
        runs = [lab.run(**given | LONGER) for given in members]
        orders = [Order.in_folder(tmp_path / folder / run.name, run) for run in runs]
        (pack := Pack(orders, lab.project)).run()
        assert pack.failures == []
        return [json.loads(order.result.read_text()) for order in orders]

    return train


@pytest.mark.parametrize("name", CONTRACTS)
def test_a_run_is_captured_and_does_not_depend_on_its_companions(train, lab, name):
    (alone,) = train("alone", CONTRACTS[name])
    others = {"seed": 1, "precision": "tf32"}, {"method": "er_aml", "precision": "bf16"}
    packed = train("packed", others[0], CONTRACTS[name], others[1])[1]
    assert alone["provenance"]["device"] == "cuda"
    training = lab.training("eager", **CONTRACTS[name])
    able = all("captured" in part.executions for part in (training.method, training.model.backbone))
    assert alone["provenance"]["execution"] == ("captured" if able else "eager")
    assert (packed["weights_sha256"], packed["acc_matrix"]) == (
        alone["weights_sha256"],
        alone["acc_matrix"],
    )


def moved(lab, device, execution, steps, restore_at=None):
    settings = LONGER | {"method": "er_ace", "augment": True, "lr": 1e-4}
    with Lane(Mode(device, execution, 1), lab.run(**settings).settings).entered():
        training = lab.training(execution, device, **settings)
        start = flat_weights(training.model)
        if restore_at:
            list(zip(range(restore_at), training, strict=False))
            saved, training = training.snapshot(), lab.training(execution, device, **settings)
            training.restore(saved)
        list(zip(range(steps - (restore_at or 0)), training, strict=False))
        return (flat_weights(training.model) - start).cpu()


@pytest.mark.parametrize(("device", "steps"), [("cuda", 12), ("cpu", 3)])
def test_captured_steps_follow_eager_ones(lab, device, steps):
    captured, eager = moved(lab, "cuda", "captured", steps), moved(lab, device, "eager", steps)
    assert (captured - eager).norm() < 0.05 * eager.norm()


def test_a_resumed_run_ends_bit_for_bit_the_same(lab):
    assert torch.equal(moved(lab, "cuda", "captured", 24), moved(lab, "cuda", "captured", 24, 9))
