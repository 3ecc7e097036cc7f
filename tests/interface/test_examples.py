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
@pytest.mark.slow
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


def run_notebook(name):
    """Return the variables that its cells leave."""
    cells = json.loads((ROOT / "examples" / f"{name}.ipynb").read_text())["cells"]
    names = {"__name__": "__main__"}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    return names


def test_the_notebook_and_the_page_on_analysis_run(project):
    names = run_notebook("analysis")
    assert names["confusion"].to_numpy().sum() == len(names["rows"]) == len(names["points"]) == 355
    assert names["name"] == "9"
    page = (ROOT / "docs" / "analysis.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["results"].buffer.tolist() == [20, 50]
    assert sum(len(task.test) for task in names["tasks"]) == len(names["rows"]) == 355


def test_the_notebook_goes_from_a_new_method_to_a_plot(project):
    names = run_notebook("new_method")
    means = names["results"].groupby("method", sort=False).final_acc.mean()
    assert list(means.index) == ["er", "er_ace", "MarginReplay"] and means.min() > 40
    assert [bar.get_height() for bar in names["axes"].patches] == pytest.approx(means.tolist())
