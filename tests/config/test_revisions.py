"""Records outlive edits that change no behaviour, and only those."""

import json
import re

import pytest
import reference_runs
from support import ROOT

from replaybench.plugins import registry
from replaybench.provenance import revision
from replaybench.provenance.imports import PACKAGE

HASHES = """
import json, replaybench.plan.runs as runs
from replaybench.plan.sources import Sources
from replaybench.config.project import Project
from replaybench.provenance.revision import warn_of_core_edits
project = Project.here()
warn_of_core_edits(project.machine.core_edits)
names = "er", "er_ace", "der_pp_ace", "efc"
print(json.dumps({n: runs.make_run({"method": n}, Sources(project)).code_hash for n in names}))
"""


def hashes(workflow, **variables):
    *told, found = workflow.call("python", "-c", HASHES, **variables).splitlines()
    return json.loads(found), " ".join(told)


def test_only_an_edit_to_a_part_changes_its_runs_hash(workflow):
    workflow.study()
    source = workflow.root / "src/replaybench"
    first, told = hashes(workflow)
    assert told == ""

    (source / "methods/online/er.py").rename(source / "methods/pretrained/er.py")
    for file in source.glob("methods/*/*.py"):
        file.write_text(file.read_text().replace("online.er import", "pretrained.er import"))
    (source / "methods/online/other.py").write_text((source / "methods/online/mir.py").read_text())
    workflow.edit("src/replaybench/engine/loop.py", "training diverged", "it blew up")
    digits = '    "digits": Dataset('
    more = '    "more": Dataset("More", 2, 2, 32, 1),\n'
    workflow.edit("src/replaybench/settings/datasets.py", digits, more + digits)
    assert hashes(workflow) == (first, "")

    workflow.edit("src/replaybench/methods/online/er_ace.py", "np.ones_like(seen)", "seen")
    second = hashes(workflow)[0]
    assert {name for name in first if first[name] != second[name]} == {"er_ace", "der_pp_ace"}

    with (source / "core/losses.py").open("a") as file:
        file.write("\n\ndef hinge(x):\n    return (1 - x).relu()\n")
    retrained, told = hashes(workflow)
    assert not set(retrained.values()) & set(second.values()) and "(core/losses.py)" in told


def test_a_record_of_an_unchecked_core_counts_only_under_that_core(own, monkeypatch):
    def build(edits, setting="retrain"):
        monkeypatch.setenv("REPLAYBENCH_CORE_EDITS", setting)
        monkeypatch.setattr(revision, "core_hashes", lambda: checked | edits)
        revision.core_edits.cache_clear()
        own.build()
        return len(own.trained), own.results[0].older_code

    checked, edit = revision.core_hashes(), {"settings/sizes.py": "doubled"}
    assert edit.keys() <= checked.keys()
    own.study([], {"on_code_change": "keep"}, grid={"method": ["er"]})
    try:
        assert [build(edit, "warn"), build({}, "ignore"), build(edit)] == [(1, False)] * 2 + [
            (0, False)
        ]
        own.study([], grid={"method": ["er"]})
        other = {"settings/sizes.py": "halved"}
        assert [build(other, "warn"), build(other)] == [(0, True), (1, False)]
    finally:
        revision.core_edits.cache_clear()


def test_the_core_is_the_one_that_the_reference_runs_were_checked_on():
    """After any edit to the core: python tools/reference_runs.py"""
    assert not revision.core_edits()


def test_a_reference_run_that_changes_with_no_revision_is_refused(tmp_path, monkeypatch):
    stored = json.loads(reference_runs.FILE.read_text())
    stored["finetune"]["moved"][0] *= 1.001
    (file := tmp_path / "runs.json").write_text(json.dumps(stored))
    monkeypatch.setattr(reference_runs, "FILE", file)
    with pytest.raises(SystemExit, match=r"raise CORE_REVISION.\nfinetune: moved"):
        reference_runs.store_again(reference_runs.Lab(tmp_path), ["finetune"])
    assert json.loads(file.read_text()) == stored


def test_no_code_outside_a_family_names_one_of_its_methods():
    """The default of the setting `method` is an exception, and so is advice on names."""
    named = []
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "settings" / "other_names.py"}:
        for name, part in registry.every("method").items():
            if part.path.parent != file.parent and name != "er":
                if re.search(rf"""["']{name}[."']""", file.read_text()):
                    named.append((file.relative_to(ROOT).as_posix(), name))
    assert named == [("src/replaybench/api/__init__.py", "er_ace")]  # an example in a docstring
