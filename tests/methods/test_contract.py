"""What every method, selector and adapter must satisfy. A new file is picked up by itself."""

import json

import pytest
from reference_runs import CHANCE, FILE, differences, results_of, settings_of
from support import CONTRACTS, METHODS, SELECTORS, Lab

from replaybench.models.resnet import ResNet
from replaybench.testing import soundness
from replaybench.testing.contract import CHECKS

LIGHT = {"backbone": "narrow_resnet10", "test_per_class": 6}
STORED = json.loads(FILE.read_text())


@pytest.fixture(scope="module")
def own_lab(tmp_path_factory):
    """Parents trained in float64 must not be mistaken for the others."""
    return Lab(tmp_path_factory.mktemp("float64"))


@pytest.mark.parametrize("name", CONTRACTS)
def test_it_keeps_the_contract(request, monkeypatch, name):
    lab = request.getfixturevalue("lab" if name == "er_ace" else "shallow_lab")
    if name == "mose":  # its experts teach each other, and each needs a stage
        monkeypatch.setattr(ResNet, "strides", (2, 2))
    checks = list(CHECKS)
    if name in METHODS:
        checks += [soundness.trains_every_parameter, soundness.loads_as_scored]
        checks += [soundness.keeps_what_is_frozen]
    if name in METHODS | SELECTORS:
        checks.append(soundness.keeps_within_its_buffer)
    given = dict.fromkeys(checks, LIGHT | {"stop_after_task": 3}) | {
        soundness.loads_as_scored: LIGHT
    }
    faults = {check.__name__: check(lab, given[check] | CONTRACTS[name]) for check in checks}
    assert faults == {check.__name__: [] for check in checks}


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_reference_run_is_reproduced(own_lab, name):
    """After a deliberate change, or for a new part: python tools/reference_runs.py"""
    assert differences(found := results_of(own_lab, name), STORED[name]) == []
    assert own_lab.run(**settings_of(name)).made_from["parts"] == STORED[name]["code_hash"]
    assert max(found["final_acc"], found["learning_acc"]) > CHANCE + 5 or name == "mae"
