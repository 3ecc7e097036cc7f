"""These need a CUDA GPU, and skip without one."""

import json

import pytest
import torch
from support import CONTRACTS, Lab, flat_weights, train_all

from replaybench.config.project import Project
from replaybench.core.graphs import cuda_graph
from replaybench.methods.online.er import ER
from replaybench.runner.devices import DeviceContext, Mode
from replaybench.runner.paths import RunPaths

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LONGER = {"train_per_class": 60, "buffer": 60}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAYBENCH_DEVICE", "auto")
    lab = Lab(tmp_path)

    def train(folder, *members):
        runs = [lab.run(**given | LONGER) for given in members]
        runs = [RunPaths.in_folder(lab.project, tmp_path / folder / run.name, run) for run in runs]
        train_all(Project(tmp_path), runs, width=None)
        return [json.loads(paths.result.read_text()) for paths in runs]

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
    with DeviceContext(Mode(device, execution, 1)).entered():
        training = lab.training(execution, device, **settings)
        start = flat_weights(training.model)
        if restore_at:
            list(zip(range(restore_at), training, strict=False))
            saved, training = training.snapshot(), lab.training(execution, device, **settings)
            training.restore(saved)
        list(zip(range(steps - (restore_at or 0)), training, strict=False))
        assert training.execution == execution
        assert execution == "eager" or steps < 12 or training.captured_share > 0
        return (flat_weights(training.model) - start).cpu()


@pytest.mark.parametrize(("device", "steps"), [("cuda", 12), ("cpu", 3)])
def test_captured_steps_follow_eager_ones(lab, device, steps):
    captured, eager = moved(lab, "cuda", "captured", steps), moved(lab, device, "eager", steps)
    assert (captured - eager).norm() < 0.05 * eager.norm()


def test_a_resumed_run_ends_bit_for_bit_the_same(lab):
    assert torch.equal(moved(lab, "cuda", "captured", 24), moved(lab, "cuda", "captured", 24, 9))


def test_more_runs_than_streams_pass_through_one_process(train, monkeypatch):
    members = [{"seed": seed, "anytime": "sampled", "anytime_every": 2} for seed in range(40)]
    monkeypatch.setenv("REPLAYBENCH_RUNS_PER_GPU", "32")
    packed, (alone,) = train("packed", *members), train("alone", members[-1])
    assert all(record["provenance"]["execution"] == "captured" for record in packed)
    assert all(record["provenance"]["captured_share"] > 0.4 for record in packed)
    assert (packed[-1]["weights_sha256"], packed[-1]["curve"]) == (
        alone["weights_sha256"],
        alone["curve"],
    )
    assert packed[-1]["run_seconds"] is None and alone["run_seconds"] > 0


def test_a_step_that_draws_from_torch_is_eager_and_repeatable(train, monkeypatch):
    plain = ER.loss
    monkeypatch.setattr(
        ER, "loss", lambda self, *batches: plain(self, *batches) * torch.rand((), device="cuda")
    )
    (alone,), (_, packed) = train("alone", {}), train("packed", {"seed": 1}, {})
    assert alone["provenance"]["execution"] == "eager"
    assert alone["weights_sha256"] == packed["weights_sha256"]


def test_a_failed_capture_leaves_the_process_usable():
    """Last, since the tests after it would suffer if it did not."""
    with DeviceContext(Mode("cuda", "captured", 1)).entered():
        x = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError):
            cuda_graph(lambda vector: vector.sum().item(), x)
        assert torch.rand(3, device="cuda").max() < 1
        assert cuda_graph(lambda vector: 2 * vector, x)(x + 1).tolist() == [4, 4, 4]
