"""Classifiers that are computed from features. The figures were worked by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.covariance import oas
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from support import METHODS, finish
from torch import tensor
from torch.nn import functional

from replaybench.methods.frozen import fecam, randumb, ranpac, statistics


def near(expected):
    return approx(expected, abs=1e-4)


def fitted(lab, name, features, labels, **options):
    """A method on frozen features, after one task of these."""
    given = METHODS[name] | {"classes": 2, "tasks": 1, "encoder_size": 1}
    training = lab.training(**given | {f"{name}.{key}": value for key, value in options.items()})
    method = training.method
    method.segment = training.schedule.segment(0)
    padded = functional.pad(tensor(features, dtype=torch.float64), (0, 3 - len(features[0])))
    method.task_features = lambda: (padded, tensor(labels))
    method.begin_segment()
    method.end_segment()
    return lambda *x: method.predict(functional.pad(tensor([x]), (0, 3 - len(x))))[0].tolist()


def test_simple_cil_averages_before_it_normalises(lab):
    scores = fitted(lab, "simple_cil", [[4, 0], [0, 2], [0, 1]], [0, 0, 1])
    assert [score / 5**0.5 for score in scores(1.0, 2.0)] == near([0.8, 0.8944])


@pytest.mark.parametrize(
    ("rule", "expected"), [("streaming", [2.2499, 1.44]), ("exact", [2.9997, 3.5996])]
)
def test_streaming_lda(lab, rule, expected):
    scores = fitted(lab, "slda", [[2, 0], [0, 2], [4, 0], [0, 4]], [0, 1, 0, 1], covariance=rule)
    assert scores(2.0, 2.1) == near(expected)


def test_exact_lda_is_scikit_learns(lab):
    x, y = np.random.default_rng(0).normal(size=(40, 3)), [0, 1] * 20
    first, second = fitted(lab, "slda", x.tolist(), y, covariance="exact")(0.3, -1.0, 2.0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).decision_function([[0.3, -1, 2]])
    assert second - first == approx(theirs[0], abs=1e-3)


def test_ranpacs_solution():
    rows = tensor([[1.0, -1, 1], [0, 1, 1]]).relu()
    solution = ranpac.ridge_solution(rows.T @ rows, rows.T, 1)
    assert (tensor([2.0, 0, 3]) @ solution).tolist() == near([1.5, 0.5])


@pytest.mark.parametrize("width", [5, 60])
def test_ranpac_takes_the_ridge_that_scikit_learn_scores_best(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, width))
    y = x[:, :2] + rng.normal(size=(50, 2))

    def error(ridge):
        guesses = Ridge(ridge, fit_intercept=False).fit(x[:40], y[:40]).predict(x[40:])
        return np.square(guesses - y[40:]).sum()

    assert ranpac.best_ridge(tensor(x), tensor(y)) == min(ranpac.RIDGES, key=error)


def test_fecams_distances():
    inverse = fecam.correlations(tensor([[3.0, 2], [2, 5]]), fecam.Options()).inverse()
    assert [(d @ inverse @ d).item() for d in tensor([[1.0, 1], [1, -1]])] == near([1.5975, 2.6737])


def test_randumbs_features_and_shrinkage():
    waves, phases = tensor([[1.0, 0], [1, 1]]), tensor([0, math.pi / 2])
    x = tensor([[math.pi / 3, math.pi / 6]])
    assert randumb.fourier_features(x, waves, phases)[0].tolist() == near([0.5, -1])
    shrunk = statistics.shrink_by_oas(torch.diag(tensor([3.0, 1])), 19)
    assert shrunk.diagonal().tolist() == near([2.35, 1.65])
    sample = np.random.default_rng(0).normal(size=(30, 6)) * range(1, 7)
    ours = statistics.shrink_by_oas(tensor(np.cov(sample.T, bias=True)), 30)
    assert ours.numpy() == approx(oas(sample)[0])


@pytest.mark.parametrize(("band", "entries"), [(50, 2500), (20, 20 * 20 + 20 * 40 + 10 * 50)])
def test_randumb_is_lda_with_oas_however_its_sum_is_banded(lab, monkeypatch, band, entries):
    monkeypatch.setattr(randumb, "BAND", band)
    given = {"randumb.width": 50, "augment": False, "anytime": "final"}
    training = lab.training(**METHODS["randumb"] | given)
    method, rows, labels = training.method, [], []

    def noted(features, y, classes):
        rows.append(features.double().numpy())
        labels.append(y.numpy())
        return statistics.class_sums(features, y, classes)

    monkeypatch.setattr(randumb, "class_sums", noted)
    finish(training)
    x, y = np.concatenate(rows), np.concatenate(labels)
    means = np.stack([x[y == label].mean(0) for label in np.unique(y)])
    covariance = oas(x - means[y])[0] + 1e-5 * np.eye(50)
    assert method.weight.numpy() == approx(np.linalg.solve(covariance, means.T).T, abs=0.02)
    products = len(x) * (method._waves.numel() + entries)
    assert method.model.meter.other_multiply_adds == products + 50**3 // 3
