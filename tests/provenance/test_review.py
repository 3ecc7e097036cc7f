"""`verify` and `supplement`."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from own_project import method
from support import WARM, Workflow, command

from replaybench.bundle.anonymity import require_anonymous
from replaybench.bundle.comparison import Outcome, compare
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import checksum
from replaybench.report import stages
from replaybench.util.ownership import is_sealed_zip


def alter(file, processor=None, **results):
    record = json.loads(file.read_text()) | results
    record["provenance"]["processor"] = processor or record["provenance"]["processor"]
    file.write_text(json.dumps(record | {"checksum": checksum(record)}))


@pytest.mark.slow
def test_verify_demands_the_same_bits_here_and_changes_nothing(own, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(WARM))
    monkeypatch.setenv("WARM_SERVER", Workflow.warm())
    monkeypatch.setattr("replaybench.bundle.verify.core_count", lambda: 1)
    own.study(seeds=3)
    own.write({"methods/mine.py": method("int(open('w').read())"), "w": "2"}).build()
    sound, forged, foreign = sorted(own.root.glob("reports/s/records/*"))
    alter(forged, final_acc=json.loads(forged.read_text())["final_acc"] + 0.01)
    alter(foreign, "another", weights_sha256="other bits")
    before = {f: f.read_bytes() for f in own.root.glob("re*/**/*") if f.is_file()}

    *lines, total = command("verify", code=1).splitlines()[-4:]
    found = {line[14:].partition(":")[0]: line[:14].strip() for line in lines}
    assert found == {
        sound.stem: "same bits",
        forged.stem: "MISMATCH",
        foreign.stem: "within spread",
    }
    assert lines[-1].endswith("it differs in final_acc.") and "MISMATCH: 1" in total
    assert any("This check is weak: 3 seeds" in line for line in lines)
    assert before == {f: f.read_bytes() for f in own.root.glob("re*/**/*") if f.is_file()}
    assert "nothing has been verified" in command("verify", "--minutes", "0.001", code=2)
    assert "Did you mean 'one'" in command("verify", "--study", "onne", code=2)


def test_elsewhere_a_gap_is_held_against_the_cells_spread():
    """With three seeds a deviation of 1 apart, t is 4.303, and two runs differ by √2 as much."""

    def record(accuracy, processor="a"):
        return {"final_acc": accuracy, "provenance": {"processor": processor}}

    cell = [record(49), record(50), record(51)]
    found = [compare("", [cell[1]], [record(now, "b")], cell, 1, False) for now in (56, 56.2)]
    assert [each.outcome for each in found] == [Outcome.CLOSE, Outcome.MISMATCH]
    assert "any gap under 6.1 points" in found[0].detail
    assert compare("", cell[:1], [record(9, "b")], cell[:1], 1, False).outcome == Outcome.UNJUDGED


@pytest.mark.slow
def test_a_supplement_is_anonymous_and_rebuilds_its_tables_and_verifies_elsewhere(
    own, tmp_path, monkeypatch
):
    monkeypatch.setattr("getpass.getuser", lambda: "someuser")
    (private := tmp_path / "someuser").mkdir()
    x = np.random.default_rng(0).integers(256, size=(80, 12, 12, 3), dtype=np.uint8)
    np.savez(private / "scans.npz", x=x, y=np.arange(80) % 4)
    datasets = [{"dataset": str(private / "scans.npz")}, {"dataset": "digits"}]
    own.study(include=datasets, figures=[{"kind": "confusion", "where": datasets[1]}])
    source = method("W + int((HERE / 'w.json').read_text())", "from lib.w import W")
    own.write({"methods/mine.py": source, "methods/w.json": "1"})
    own.write({"lib/w.py": "W = 1", "notes.txt": "private", "methods/unused.py": ""})
    home = Workflow(own.root, copy=False)
    home.call("git", "init", "--quiet")
    home.commit()
    own.build()
    stages.make("tables", own.records())
    out = str(tmp_path / "for reviewers.zip")
    assert "not as replaybench wrote it" in command("supplement", "--out", "notes.txt", code=2)
    command("supplement", "s", "--out", out)

    with zipfile.ZipFile(out) as archive:
        archive.extractall(tmp_path / "there")
        files = {
            name.removeprefix("supplement/"): archive.read(name) for name in archive.namelist()
        }
    assert is_sealed_zip(Path(out))
    with zipfile.ZipFile(out, "a") as archive:
        archive.writestr("appendix.txt", "mine")
    assert "not as replaybench wrote it" in command("supplement", "s", "--out", out, code=2)
    commit = home.call("git", "rev-parse", "HEAD")[:8]
    for word in "someuser", str(tmp_path), commit:
        assert not [name for name, content in files.items() if word.encode() in content]
    assert not [name for name in files if "notes" in name or "unused" in name or "scans.np" in name]
    assert "reports/s/figures/one-confusion.pdf" in files
    assert not [name for name in files if name.endswith((".npy", ".safetensors"))]
    assert b"\ntorch==" in files["constraints.txt"]

    there = Workflow(tmp_path / "there" / "supplement", copy=False)
    (wheel,) = there.root.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site-packages")
    there.variables["PYTHONPATH"] = str(site)
    (table := there.root / "reports/s/tables/one-results.tex").unlink()
    report, verify = (
        line for line in files["README.md"].decode().splitlines() if line[:12] == "replaybench "
    )
    there.call("python", "-m", *report.split())
    numbers = [
        {line.split("&", 2)[2] for line in file.read_text().splitlines() if "% runs" in line}
        for file in (table, own.root / "reports/s/tables/one-results.tex")
    ]
    assert len(numbers[0]) == 2 and numbers[0] == numbers[1] and "missing" not in table.read_text()
    assert there.call("python", "-m", *verify.split()).endswith("same bits: 1.\n")


@pytest.mark.slow
def test_a_name_is_found_in_a_plugin_and_in_an_edited_copy_of_the_package(
    own, tmp_path, monkeypatch
):
    monkeypatch.setattr("getpass.getuser", lambda: "someuser")
    (tmp_path / "edited").mkdir()
    (tmp_path / "edited" / "loop.py").write_text("\n# SomeUser's fix")
    monkeypatch.setattr("replaybench.bundle.own_wheel.PACKAGE", tmp_path / "edited")
    monkeypatch.setattr("replaybench.bundle.supplement.whole_report", lambda records: None)
    own.write({"methods/mine.py": f"# By SomeUser\n{method('1')}"}).build()
    refusal = "methods/mine.py, at line 1, has 'someuser', which is your user name"
    assert refusal in command("supplement", "s", "--out", "out.zip", code=2)
    own.write({"methods/mine.py": method("1")})
    said = command("supplement", "s", "--out", "out.zip", code=2)
    assert "replaybench/loop.py, at line 2, has 'someuser'" in said
    assert not (own.root / "out.zip").exists()


def test_a_pdfs_own_keys_are_not_taken_for_a_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/root")
    require_anonymous({"figure.pdf": b"trailer << /Size 9 /Root 1 0 R >>"}, tmp_path)
    with pytest.raises(ReplaybenchError, match="has '/root'"):
        require_anonymous({"mine.py": b"open('/root/w.json')"}, tmp_path)


@pytest.mark.parametrize("name", ["first_last", "First.Last", "FirstLast", "First\n  Last"])
def test_a_name_is_found_however_its_words_are_joined(tmp_path, monkeypatch, name):
    (tmp_path / "gitconfig").write_text("[user]\nname = First Last")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    with pytest.raises(
        ReplaybenchError, match=r"(?s)at line 2, has 'first.*last', which is a name"
    ):
        require_anonymous({"mine.py": f"\n# by {name}".encode()}, tmp_path)
