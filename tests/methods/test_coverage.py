"""CARES's choice, on worked examples and against plain greedy."""

import csv

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pytest import approx
from support import write_images
from typer.testing import CliRunner

from replaybench import ReplaybenchError, select_exemplars
from replaybench.cli import app
from replaybench.selectors import coverage
from replaybench.selectors.budgets import class_budgets, class_fair

ANGLES = np.deg2rad([0, 6, 14, 30, 41, 55, 85])
Z = np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1)
ONE_CLASS = np.zeros(7, int)
quick = settings(derandomize=True, max_examples=80, deadline=None, database=None)


@pytest.mark.parametrize(
    ("counts", "total", "budgets"),
    [([40, 30, 50], 10, [3, 3, 4]), ([1, 8, 5, 8], 11, [1, 4, 3, 3]), ([2, 3, 3], 2, [0, 1, 1])],
)
def test_class_budgets(counts, total, budgets):
    assert class_budgets(np.array(counts), total).tolist() == budgets


@quick
@given(st.lists(st.integers(1, 20), min_size=1, max_size=8), st.integers(1, 120))
def test_budgets_use_every_slot_and_differ_by_one_unless_a_class_is_full(counts, total):
    budgets = class_budgets(np.array(counts), total)
    assert budgets.sum() == min(total, sum(counts)) and (budgets <= counts).all()
    assert (budgets[budgets < counts] >= budgets.max() - 1).all()


def test_class_fair_follows_the_ranking_within_each_class():
    assert class_fair(np.array([4, 3, 2, 1, 0]), np.array([0, 0, 1, 1, 1]), 3).tolist() == [1, 4, 3]


@pytest.mark.parametrize(
    ("n", "m", "gamma", "k"),
    [(500, 112, 0.6, 4), (40, 1, 0.4, 16), (40, 20, 0.4, 1), (7, 2, 0.6, 2), (3, 2, 0.4, 1)],
)
def test_neighbourhood_size(n, m, gamma, k):
    assert coverage.neighbourhood_size(n, m, gamma) == k


def test_the_worked_example():
    r = coverage.radii(Z @ Z.T, 2, "euclidean")
    assert r == approx([0.2437, 0.1395, 0.2437, 0.2783, 0.2437, 0.4329, 0.7492], abs=1e-4)
    s = coverage.density_scores(r)
    assert s == approx([0.8934, 0.5889, 0.8934, 0.9586, 0.8934, 0.8685, 0.0864], abs=1e-4)
    assert coverage.select(Z, ONE_CLASS, 2, 0.5).tolist() == [3, 5]
    assert coverage.select(Z, ONE_CLASS, 2, 0.5, density=False).tolist() == [3, 6]
    s = coverage.density_scores(coverage.radii(Z @ Z.T, 2, "cosine"))
    assert (s[[3, 5]] * (Z @ Z[[3, 5]].T)).max(1).sum() == approx(6.2266, abs=1e-4)


def test_radii_are_the_same_block_by_block(monkeypatch):
    from sklearn.neighbors import NearestNeighbors

    monkeypatch.setattr(coverage, "ROWS", 4)
    z = coverage.unit_rows(np.random.default_rng(0).normal(size=(11, 3)))
    expected = NearestNeighbors(n_neighbors=3).fit(z).kneighbors()[0][:, -1]
    assert coverage.radii(z @ z.T, 3, "euclidean") == approx(expected)


@quick
@given(st.integers(0, 10**6), st.integers(1, 14), st.sampled_from([2, 5, 1000]))
def test_lazy_greedy_equals_plain_greedy_ties_included(seed, n, levels):
    value = np.random.default_rng(seed).integers(levels, size=(n, n)) / levels
    chosen = []
    while len(chosen) < n:
        totals = [
            -1 if j in chosen else round(value[[*chosen, j]].max(0).sum(), 9) for j in range(n)
        ]
        chosen.append(int(np.argmax(totals)))
    assert coverage.lazy_greedy(value, n) == chosen


def test_duplicates_and_zero_vectors_are_chosen_by_index():
    for features in np.ones((5, 3)), np.zeros((5, 3)):
        assert select_exemplars(features, [7] * 5, 3).tolist() == [0, 1, 2]


def test_any_input_type_scale_and_labels_give_the_same_rows():
    features = np.concatenate([Z * np.arange(1, 8)[:, None], [[1, 0]]])
    for x in features, features.tolist(), torch.tensor(features, requires_grad=True):
        for labels in ["owl"] * 7 + ["wren"], torch.tensor([-3] * 7 + [9]):
            assert select_exemplars(x, labels, 3, gamma=0.5).tolist() == [3, 5, 7]
    assert len(select_exemplars(torch.tensor(Z).bfloat16(), ONE_CLASS, 99)) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Z, ONE_CLASS, 0), "'budget' cannot be 0"),
        ((Z, ONE_CLASS, 2, 1.0), "'gamma' cannot be 1.0"),
        ((Z, [0, 1], 2), r"got float64 \[7, 2\] and labels \[2\]"),
        ((np.where(np.arange(7)[:, None] == 4, np.nan, Z), ONE_CLASS, 2), "row 4 .* not finite"),
        ((Z, [None, *"abcdef"], 2), "cannot be sorted"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ReplaybenchError, match=message):
        select_exemplars(*arguments)


def test_the_select_command_covers_each_classs_clusters(project):
    colours = np.array([[250, 0, 0]] * 5 + [[0, 0, 250]] * 4 + [[0, 250, 0]] * 3, np.uint8)
    images = np.broadcast_to(colours[:, None, None], (12, 20, 30, 3))
    write_images(project / "birds", images, [0] * 9 + [1] * 3, ["grand duc", "épervier, mâle"])
    result = CliRunner().invoke(app, ["select", "birds", "--budget", "3", "--encoder", "pixels"])
    assert result.exit_code == 0, result.output
    rows = list(
        csv.reader((project / "selection" / "selection.csv").read_text("utf-8").splitlines())
    )
    assert rows[1:3] == [
        ["grand duc/0.png", "grand duc", "1"],
        ["grand duc/5.png", "grand duc", "2"],
    ]
    assert rows[3][1] == "épervier, mâle" and len(rows) == 4
    sheet = Image.open(project / "selection" / "0-grand_duc.png")
    assert [sheet.getpixel((x, 50)) for x in (50, 150)] == [(250, 0, 0), (0, 0, 250)]
