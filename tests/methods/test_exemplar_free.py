"""EFC, its baselines and its analyses. The figures were worked by hand."""

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.svm import LinearSVC
from support import METHODS, finish, flat_weights
from torch import tensor
from torch.nn import functional

from replaybench.core import state
from replaybench.core.batches import Examples
from replaybench.core.fisher import feature_matrix
from replaybench.core.losses import distillation
from replaybench.engine.weights import model_part
from replaybench.errors import ReplaybenchError
from replaybench.methods.exemplar_free import efc
from replaybench.methods.exemplar_free import feature_geometry as geometry
from replaybench.methods.exemplar_free.fetril import translate
from replaybench.methods.exemplar_free.first_task import rotated
from replaybench.probes.perturbation import split_directions

W = tensor([[1.0, 0], [0, 1], [-1, -1]])
E = feature_matrix(tensor([[1.0, 0], [0, 2]]), W)
BEFORE = tensor([[1.0, 0], [0, 1], [2, 2]])
DRIFT = tensor([[0.1, 0], [0, -0.2], [0.3, 0.1]])


def near(value):
    return approx(np.array(value), abs=1e-4)


def test_the_feature_matrix():
    assert E.numpy() == near([[0.2737, -0.0347], [-0.0347, 0.2347]])
    assert not feature_matrix(BEFORE, W[:1]).any()


def test_the_feature_matrix_is_the_expected_outer_product_of_gradients():
    torch.manual_seed(0)
    weights, features = torch.randn(4, 6).double(), torch.randn(5, 6).double()
    total = torch.zeros(6, 6).double()
    for f in features:
        slopes = torch.autograd.functional.jacobian(lambda f: (weights @ f).log_softmax(0), f)
        total += slopes.T @ (weights @ f).softmax(0).diag() @ slopes / 5
    assert torch.allclose(feature_matrix(features, weights), total)


def test_noise_outside_the_leading_eigenvectors_leaves_the_softmax_alone():
    torch.manual_seed(0)
    weights, features = torch.randn(4, 9).double(), torch.randn(20, 9).double()
    values, leading, rest = split_directions(feature_matrix(features, weights), 4)
    assert (values > 1e-10).sum() == leading.shape[1] == 3
    for basis, same in (rest, True), (leading, False):
        noisy = features + torch.randn(20, basis.shape[1]).double() @ basis.T
        odds = [(f @ weights.T).softmax(1) for f in (features, noisy)]
        assert torch.allclose(*odds, atol=1e-10) == same


def test_the_regulariser():
    assert geometry.elastic_loss(DRIFT.double(), E, 10, 0.1).item() == near(0.1284)
    assert geometry.elastic_loss(DRIFT.double(), E, 0, 10).item() == near(0.5)


def test_drift_compensation():
    means = tensor([[1, 0.5], [0, 2]])
    moved = geometry.compensated(means, BEFORE, BEFORE + DRIFT, E, 0.2)
    assert moved.numpy() == near([[1.0956, 0.4906], [0.0001, 1.8001]])
    evenly = geometry.compensated(means, BEFORE, BEFORE + DRIFT, 0 * E, 0.2)
    assert evenly.numpy() == near((means + DRIFT.mean(0)).tolist())


def test_pr_ace_and_the_symmetric_loss():
    x, y, seen = tensor([[3.0, 1, 2, 0]]), tensor([2]), torch.ones(4, dtype=bool)
    even, labels = tensor([[2.0, 0, 1, 0], [1, 0, 0, 1]]), tensor([0, 3])
    assert efc.pr_ace(x, y, even, labels, torch.arange(4) > 1, seen).item() == near(0.8770)
    assert efc.symmetric(x, y, even[:1], labels[:1], seen).item() == near(6.3783)


def test_an_even_draw_lists_each_class_twice_at_most():
    drawn, new = efc.even_draw(3, 5, 64, np.random.default_rng(0))
    assert (sorted(drawn), new) == ([0, 0, 1, 1, 2, 2], 4)
    drawn, new = efc.even_draw(90, 100, 64, np.random.default_rng(0))
    assert len(set(drawn)) + new == 64


def test_covariances_and_their_factors():
    points = torch.randn(30, 5, generator=torch.Generator().manual_seed(0))
    assert geometry.covariance(points).numpy() == near(np.cov(points.T))
    values = np.linalg.eigvalsh(np.cov(points.T))
    assert np.linalg.eigvalsh(geometry.covariance(points, 2)) == near([0, 0, 0, *values[3:]])
    lone = geometry.cholesky(geometry.covariance(points[:1]), 0)
    assert (lone @ lone.T).numpy() == approx(1e-5 * np.eye(5))
    assert geometry.cholesky(tensor([[-5e-4]]).double(), 0).item() ** 2 == approx(5e-4)
    with pytest.raises(ReplaybenchError, match="class number 8"):
        geometry.cholesky(tensor([[-1.0]]), 7)


def test_each_turn_of_a_class_is_a_class():
    x, y = rotated(Examples(tensor([[[[1, 2], [3, 4]]]]), tensor([2]), None), 10)
    assert y.tolist() == [2, 16, 17, 18]
    assert x.flatten(1).tolist() == [[1, 2, 3, 4], [2, 4, 1, 3], [4, 3, 2, 1], [3, 1, 4, 2]]


@pytest.mark.parametrize(("he_normal", "variance"), [(True, 2 / (9 * 128)), (False, 1 / (27 * 64))])
def test_the_first_weights_have_the_authors_variance_or_pytorchs(lab, he_normal, variance):
    settings = {"backbone": "narrow_resnet10", "first_task.he_normal": he_normal}
    kernel = (
        lab.training(method="first_task", **settings).model.backbone.blocks[3].first.conv.weight
    )
    assert kernel.shape == (128, 64, 3, 3)
    assert kernel.var().item() == approx(variance, rel=0.02)


def test_lwf_distils_at_temperature_two_without_rescaling():
    # The teacher gives (0.7311, 0.2689); the model's logarithms are (-1.3133, -0.3133).
    assert distillation(tensor([[0.0, 2]]), tensor([[2.0, 0]]), 2).item() == near(1.0443)


def test_fetril_borrows_the_nearest_new_class():
    features, labels = np.array([[1.0, 0], [3, 0], [0, 9]]), np.array([1, 1, 2])
    made, names = translate(features, labels, np.array([[5.0, 1], [2, 0], [0, 9]]), [0])
    assert (made[3:].tolist(), names.tolist()) == ([[4, 1], [6, 1]], [1, 1, 2, 0, 0])


def test_fetril_predicts_as_its_svm(lab):
    training = lab.trained(**METHODS["fetril"], stop_after_task=1)
    method = training.method
    x = torch.cat([chunk.x for chunk in method.chunks(method.samples)])
    features = functional.normalize(method.model.features(x))
    expected = LinearSVC().fit(features, method.samples.labels).decision_function(features)
    assert method.model(x)[:, 1].detach().numpy() == approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "old_heads_move"), [("new_head", False), ("ewc", False), ("lwf", False), ("efc", True)]
)
def test_after_the_shared_first_task_batch_norm_is_frozen(lab, name, old_heads_move):
    settings = METHODS[name] | {"stop_after_task": 2}
    saved = state.load_weights(lab.parent(lab.run(**settings)) / "weights.safetensors")[0]
    first = model_part(saved)
    training = lab.trained(**settings)
    last = training.model.state_dict()
    moved = {key for key in first if not torch.equal(first[key], last[key])}
    assert moved == {key for key in first if key.endswith(("conv.weight", "head.weight"))}
    rows = (first["head.weight"] != last["head.weight"]).any(1).tolist()
    assert rows == [old_heads_move] * 2 + [True] * 2 + [False] * 6
    assert training.progress.steps == 3 and training.method.memory().ids.size == 0


def test_all_methods_of_a_seed_have_one_parent(lab):
    def parent(name, **more):
        return lab.run(**METHODS[name] | more).parent.name

    assert parent("efc") == parent("fetril") == parent("lwf", lr=0.5, epochs=9)
    assert parent("efc") not in (parent("efc", seed=1), parent("efc", **{"first_task.lr": 0.5}))


def test_efc_replays_the_previous_batch_as_it_was_augmented(lab):
    training, seen = lab.training("eager", **METHODS["efc"]), []
    training.model.backbone.register_forward_pre_hook(
        lambda _, inputs: seen.append(inputs[0]) if torch.is_grad_enabled() else None
    )
    list(zip(range(2), training, strict=False))
    assert [len(x) for x in seen] == [10, 14]  # two new classes, each dealt twice
    assert torch.equal(seen[1][10:], seen[0][:4])


def test_prototypes_start_as_class_means_and_stay_put_without_compensation(lab):
    settings = METHODS["efc"] | {"augment": False}
    first = lab.trained(**settings, stop_after_task=1).method
    features = torch.cat([first.model.features(chunk.x) for chunk in first.chunks(first.samples)])
    own = features[first.samples.labels == 1].detach()
    assert torch.allclose(first.means[1], own.mean(0), atol=1e-6)
    assert torch.allclose(first.factors[1] @ first.factors[1].T, own.T.cov(), atol=1e-4)
    for compensate in False, True:
        later = lab.trained(**settings, stop_after_task=2, **{"efc.compensate": compensate}).method
        assert torch.equal(later.means[:2], first.means[:2]) != compensate


def test_ewc_halves_the_mean_squared_batch_gradient(lab):
    method = lab.trained("eager", **METHODS["ewc"], stop_after_task=1).method
    stem, squares = method.model.backbone.stem.conv.weight, []
    for batch in method.chunks(method.samples, 10):
        logits = method.model(batch.x)[:, :2]
        loss = functional.cross_entropy(logits, logits.argmax(1))
        squares.append(torch.autograd.grad(loss, stem)[0].flatten() ** 2)
    fisher = method.anchor.fisher[: stem.numel()]
    assert torch.allclose(fisher, torch.stack(squares).mean(0) / 2, atol=1e-9)
    with torch.no_grad():
        stem += 0.5
    assert method.anchor.penalty().item() == approx(fisher.sum().item() / 8, rel=1e-3)


def test_a_warm_start_weighs_tasks_by_their_classes(lab):
    settings = {"classes": 8, "first_classes": 4, "tasks": 3, "class_order": "sorted"}
    found = lab.trained(**METHODS["efc"], **settings).results()
    assert found["task_classes"] == [[0, 1, 2, 3], [4, 5], [6, 7]]
    rows = enumerate(found["acc_matrix"], 1)
    weighted = [np.average(row[:task], weights=[4, 2, 2][:task]) for task, row in rows]
    assert found["final_acc_per_image"] == approx(weighted[-1])
    assert found["incremental_acc_per_image"] == approx(np.mean(weighted))


def test_the_probes_see_what_the_theory_says(lab):
    probes = {"probes": ["linear_probe", "perturbation"], "linear_probe.classes": 4}
    training = lab.training(
        **METHODS["efc"], **probes, **{"linear_probe.lr": 0.05}, stop_after_task=2
    )
    found = finish(training).results()["probes"]
    unwatched = lab.trained(**METHODS["efc"], stop_after_task=2)
    assert torch.equal(flat_weights(training.model), flat_weights(unwatched.model))
    assert found["linear_probe"]["probe_acc"] > 50  # chance is 25
    for task, rank in zip(found["perturbation"]["tasks"], (1, 3), strict=True):
        assert sum(value > 1e-10 for value in task["spectrum"]) == rank
        assert max(task["rest"]["change"]) < 1e-8 < min(task["leading"]["change"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"efc.sigma": 0}, "'efc.sigma' cannot be 0"),
        ({"efc.elastic": -1}, "'efc.elastic' cannot be -1"),
        ({"first_classes": 5}, "leaves 5 classes, which the other 4 tasks cannot share"),
        ({"scenario": "blurry"}, "needs task boundaries"),
        ({"backbone": "timm/resnet18", "first_task.he_normal": True}, "would overwrite"),
        ({"later_fraction": 0.01}, "has no image in the stream"),
        ({"probes": ["linear_probe"]}, "needs classes that the run never meets"),
    ],
)
def test_what_cannot_work_is_refused(lab, settings, message):
    with pytest.raises(ReplaybenchError, match=message):
        lab.training(**METHODS["efc"] | settings)
