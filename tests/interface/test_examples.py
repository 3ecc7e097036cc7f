"""The manual's examples. tools/installed.sh builds them too, with an installed wheel."""

import json
import re
from pathlib import Path

import pytest
from support import ROOT, command

from examples import FILES, write_examples
from replaybench import declare, extend

ONE_FILE_EACH = "online/mkd pretrained/inflora pretrained/der pretrained/memo exemplar_free/pass"


@pytest.mark.parametrize("name", FILES)
def test_an_example_keeps_the_contract(project, name):
    write_examples(project)
    small = ["test_per_class=6"] + ["backbone=two_layers"] * (not name.startswith("backbones"))
    lines = command("check", Path(name).stem, *small).splitlines()
    assert lines and all(line.startswith("ok ") for line in lines)
    assert Path(name).stem in command("list", Path(name).parent.name)


def test_the_proofs_use_only_the_public_interface():
    files = [f"methods/{name}" for name in ONE_FILE_EACH.split()] + ["streams/scenarios/si_blurry"]
    public = {"declare": declare.__all__, "extend": extend.__all__}
    public["methods.pretrained.der"] = ["DER", "Branches"]  # MEMO is its subclass
    sources = [(ROOT / "src" / "replaybench" / f"{name}.py").read_text() for name in files]
    for source in *sources, *FILES.values():
        assert not re.search(r"\.(_[a-z]\w*)", source.replace("torch._", ""))
        for module, names in re.findall(r"from replaybench\.(\S+) import (.*)", source):
            assert set(names.split(", ")) <= set(public[module])


def test_the_notebook_and_the_page_on_analysis_run(project, monkeypatch):
    monkeypatch.setenv("REPLAYBENCH_MLFLOW", "false")
    monkeypatch.setattr("tempfile.tempdir", str(project))
    cells = json.loads((ROOT / "examples" / "analysis.ipynb").read_text())["cells"]
    names = {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert names["confusion"].to_numpy().sum() == len(names["rows"]) == 355
    rows = names["rows"]
    wrong = 100 * ((rows.confidence > 0.5) & (rows.predicted != rows.label)).mean()
    assert names["table"].set_index("method").sure_but_wrong["er"] == pytest.approx(wrong)
    page = (ROOT / "docs" / "analysis.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert list(names["rows"]) == ["image", "task", "label", "predicted", "confidence"]
