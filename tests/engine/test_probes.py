import copy

import numpy as np
import pytest
import torch
from pytest import approx
from support import finish, outcome
from torch.nn import functional

PROBES = ["buffer_overlap", "drift", "features", "gradient_norm"]
WATCHED = {"split": "validation", "probes": PROBES, "features.steps": [1, 2]}


def directions(training, model, ids):
    with torch.no_grad():
        x = training.stepper.images.gather(torch.from_numpy(ids))
        return functional.normalize(copy.deepcopy(model).eval().features(x))


@pytest.mark.parametrize("method", ["er", "er_aml", "mir"])
def test_probes_leave_training_as_it_was_and_survive_a_restore(lab, method):
    plain = outcome(lab.trained(method=method, split="validation"))
    watched = outcome(lab.trained(method=method, **WATCHED))
    assert watched | {"probes": {}} == plain
    first, second = (lab.training(method=method, **WATCHED) for _ in range(2))
    list(zip(range(5), first, strict=False))
    second.restore(first.snapshot())
    assert outcome(finish(second)) == watched


def test_the_gradient_probe_allows_a_batch_that_the_loss_does_not_use(lab):
    found = lab.trained(method="er_aml", batch_size=1, stop_after_task=1, **WATCHED).results()
    assert len(found["probes"]["gradient_norm"]["features"]) == 26


def test_drift_is_how_far_one_update_moves_earlier_tasks_items(lab):
    training, expected = lab.training(probes=["drift"]), []
    steps = iter(training)
    for step in range(15):
        held, before = training.method.buffer.contents(), copy.deepcopy(training.model)
        ids = held.ids[held.labels < step // 3 * 2]
        next(steps)
        if len(ids):
            moved = directions(training, training.model, ids) - directions(training, before, ids)
            expected.append(moved.norm(dim=1).mean().item())
    found = training.probes["drift"].result()
    assert found["drift"][:3] == [None] * 3
    assert found["drift"][3:] == approx(expected, abs=1e-4)
    assert found["drift_task2"] == approx(np.mean(expected[:3]), abs=1e-4)


def test_gradient_norms_follow_the_softmax_formula(lab):
    training = lab.training(method="finetune", probes=["gradient_norm"])
    model, batch = copy.deepcopy(training.model), training.schedule.batch(0, 0)
    next(iter(training))
    with torch.no_grad():
        features = model.features(training.stepper.images.gather(torch.from_numpy(batch.ids)))
        errors = (model.head(features).softmax(1) - torch.eye(10)[batch.labels]) / 10
        at_features, at_rows = errors @ model.head.weight, (errors.T @ features)[:2]
    found = training.probes["gradient_norm"].result()
    assert found["features"] == approx([at_features.abs().sum(1).mean().item()], rel=1e-3)
    assert found["head"] == approx([at_rows.abs().sum(1).mean().item()], rel=1e-3)


def test_overlap_is_the_cosine_to_the_nearest_held_out_image_of_the_class(lab):
    training = lab.trained(**WATCHED)
    held, stream = training.method.buffer.contents(), training.stream
    cosines = (
        directions(training, training.model, held.ids)
        @ directions(training, training.model, stream.scored_ids).T
    )
    nearest = np.where(held.labels[:, None] == stream.scored_labels, cosines, -1).max(1)
    expected = [nearest[held.labels // 2 == task].mean() for task in range(5)]
    assert training.results()["probes"]["buffer_overlap"]["cosine"] == approx(expected, abs=1e-4)


def test_feature_snapshots_share_one_principal_component_projection(lab):
    from sklearn.decomposition import PCA

    training = lab.trained(**WATCHED)
    found, vectors = training.results()["probes"]["features"], training.probes["features"].vectors
    assert (found["steps"], found["classes"]) == ([1, 2, 3], [0, 1, 2, 3])
    expected = PCA(2, svd_solver="full").fit_transform(vectors.reshape(-1, vectors.shape[-1]))
    points = np.concatenate([found["samples"], found["prototypes"]], 1).reshape(-1, 2)
    assert np.abs(points) == approx(np.abs(expected), abs=1e-3)
