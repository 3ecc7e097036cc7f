"""What every method, selector and adapter must satisfy. A new file is picked up by itself."""

import json

import pytest
from stored_runs import FILE, summary
from support import CONTRACTS, Lab

from replaybench.contract import CHECKS

pytestmark = pytest.mark.parametrize("name", CONTRACTS)


@pytest.fixture(scope="module")
def own_lab(tmp_path_factory):
    """Parents trained in float64 must not be mistaken for the others."""
    return Lab(tmp_path_factory.mktemp("float64"))


def test_it_keeps_the_contract(lab, name):
    faults = {check.__name__: check(lab, CONTRACTS[name]) for check in CHECKS}
    assert faults == {check.__name__: [] for check in CHECKS}


def test_the_stored_run_is_reproduced(own_lab, name):
    """After a deliberate change, or for a new method: python tests/stored_runs.py"""
    stored = json.loads(FILE.read_text())[name]
    assert summary(own_lab, name) == {key: pytest.approx(v, rel=1e-4) for key, v in stored.items()}
