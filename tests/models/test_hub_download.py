"""Fetching a pretrained model into an empty cache, from a hub on loopback."""

import json
import re

import pytest
import safetensors.torch
import timm
from hub_files import local_hub, write_checkpoint
from huggingface_hub import constants
from support import ROOT, TINY, Lab

from replaybench.config import model_inputs
from replaybench.config.model_inputs import SHIPPED_REVISIONS, checkpoint_name, model_input
from replaybench.config.resolve import resolve_unchecked
from replaybench.config.setting_sources import ignored_values
from replaybench.errors import ReplaybenchError
from replaybench.models import pretrained
from replaybench.runner.prepare import ensure_pretrained
from replaybench.settings.datasets import DATASETS

VIT, RESNET = "someone/vit", "timm/test_resnet.r160_in1k"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in VIT, RESNET:
        (tmp_path / "hub" / name).mkdir(parents=True)
    write_checkpoint(tmp_path / "hub" / VIT)
    weights = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "hub" / RESNET / "model.safetensors")
    with local_hub(tmp_path / "hub") as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
    model_inputs.PINNED.clear()


def fetched(folder, model):
    lab = Lab(folder)
    ensure_pretrained(lab.project, lab.run(backbone=model), model)
    return lab


def test_fetching_a_transformer_brings_all_that_training_and_an_export_need(hub, tmp_path):
    lab = fetched(tmp_path / "project", VIT)
    exported = {path.rpartition("/")[2] for path in pretrained.cached_files(VIT)}
    assert exported == {"main", "config.json", "model.safetensors", "preprocessor_config.json"}
    hub.asked.clear()
    assert lab.trained(backbone=VIT, max_steps=1).progress.steps > 0
    assert hub.asked == []


def test_a_cache_that_holds_only_the_weights_is_completed(hub, tmp_path):
    lab = fetched(tmp_path / "project", VIT)
    (pretrained.snapshot(VIT) / "preprocessor_config.json").unlink()
    assert lab.trained(backbone=VIT, max_steps=1).progress.steps > 0


@pytest.mark.parametrize(("model", "source"), [(VIT, VIT), ("timm/test_resnet", RESNET)])
def test_a_new_project_starts_at_the_shipped_revision(hub, tmp_path, monkeypatch, model, source):
    monkeypatch.setitem(SHIPPED_REVISIONS, source, "a" * 40)
    assert fetched(tmp_path / "project", model).project.pinned_revision(model) == "a" * 40
    assert all(f"/resolve/{'a' * 40}/" in path for path in hub.asked if "/resolve/" in path)


def test_every_model_that_we_ship_a_use_of_has_a_revision():
    files = [*ROOT.glob("workflow/studies/*.yaml"), *ROOT.glob("src/replaybench/methods/*/*.py")]
    text = "\n".join(file.read_text() for file in files)
    used = re.findall(r"\b(?:timm/\w+\.\w+|(?:facebook|google)/[\w-]+)", text)
    assert used and set(used) <= SHIPPED_REVISIONS.keys()
    for pin in (json.loads(file.read_text()) for file in ROOT.glob("reports/_models/*.json")):
        assert SHIPPED_REVISIONS[pin["model"]] == pin["revision"]


@pytest.mark.parametrize(
    ("name", "checkpoint"),
    [
        ("timm/vit_base_patch16_224_in21k", "timm/vit_base_patch16_224.augreg_in21k"),
        ("timm/resnet18", "timm/resnet18.a1_in1k"),
        ("resnet50.tv_in1k", "timm/resnet50.tv_in1k"),
    ],
)
def test_a_name_stands_for_the_checkpoint_that_timm_loads(name, checkpoint):
    assert checkpoint_name(name) == checkpoint
    assert model_input(name).side == 224


def test_a_wrong_tag_is_named():
    with pytest.raises(ReplaybenchError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        model_input("timm/resnet18.a1_in1")


@pytest.mark.parametrize(("backbone", "warned"), [("timm/resnet18", False), ("resnet18", True)])
def test_an_input_size_that_replaces_a_models_own_has_an_effect(backbone, warned):
    given = TINY | {"backbone": backbone, "image_size": 32, "input_size": 32}
    assert ("input_size" in ignored_values(resolve_unchecked(given, DATASETS["digits"]))) == warned
