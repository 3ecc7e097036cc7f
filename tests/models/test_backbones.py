"""Transformers from a hub's files, timm's models, and scaled crops."""

import sys

import numpy as np
import pytest
import torch
from hub_files import write_checkpoint
from pytest import approx
from support import TINY
from torch.nn import functional
from torchvision.transforms import RandomResizedCrop

import replaybench
from replaybench.core.augment import policy_of
from replaybench.core.inputs import Images
from replaybench.errors import ReplaybenchError
from replaybench.models import zoo
from replaybench.models.classifier import Classifier
from replaybench.models.prompts import Prompted
from replaybench.models.resnet import by_running_statistics
from replaybench.models.vit import ViT
from replaybench.settings import Settings
from replaybench.settings.sizes import ViTSize
from replaybench.testing.contract import resumable


def test_a_hubs_transformer_computes_what_it_did_and_gets_a_decoder_with_a_warning(
    tmp_path, monkeypatch
):
    vit, given = write_checkpoint(tmp_path)
    warnings = []
    monkeypatch.setattr("replaybench.models.hub.log.warning", lambda *words: warnings.append(words))
    model = Classifier(Settings(**given, image_size=12, decoder=True), 10)
    x = torch.randn(2, 3, 12, 12)
    assert torch.allclose(model.features(x), vit(x), atol=1e-5)
    assert "has no decoder" in warnings[0][0]


def test_a_model_loads_without_the_files_that_it_started_from(project):
    given = write_checkpoint(project)[1] | {"backbone_weights": "model.safetensors"}
    record = replaybench.run(**TINY | given, input_size=16, stop_after_task=1)
    (project / "config.json").unlink()
    assert replaybench.load_model(record["run_id"])(torch.zeros(1, 3, 16, 16)).shape == (1, 10)


@pytest.mark.parametrize("name", ["nobody/nothing", "timm/resnet10t"])
def test_weights_that_cannot_be_had_are_an_error(name):
    with pytest.raises(ReplaybenchError, match=f"cannot load the weights of the backbone {name}"):
        Classifier(Settings(backbone=name), 10)


def test_a_timm_model_is_a_backbone_and_resumes(lab):
    given = {"backbone": "timm/test_resnet", "pretrained": False, "input_size": 48}
    assert resumable(lab, given | {"stop_after_task": 2, "test_per_class": 4}) == []
    with pytest.raises(ReplaybenchError, match="unknown timm model 'resnett18'"):
        lab.training(backbone="timm/resnett18")


def test_a_frozen_backbone_keeps_its_weights_and_statistics(lab):
    start, end = (
        lab.training(freeze_backbone=True).model.state_dict(),
        lab.trained(freeze_backbone=True).model.state_dict(),
    )
    assert {key for key in start if not torch.equal(start[key], end[key])} == {
        "head.weight",
        "head.bias",
    }


def test_a_scaled_crop_is_a_black_pad_a_crop_a_bilinear_resize_and_a_flip(lab):
    run = lab.run(augment=True, crop_area=0.1, input_size=20, center_crop=0.67, normalize="unit")
    images = Images(lab.inputs(run)[0], "train", run.settings, torch.device("cpu"))
    policy = policy_of(run.settings.model_copy(update={"flip": True}))
    ids, moves = torch.arange(0, 1400, 70), policy.draw(20, np.random.default_rng(0))
    source = images.pixels[ids].permute(0, 3, 1, 2) / 255
    found = images.gather(ids, (policy, torch.from_numpy(moves)))
    for image, ours, (top, left, flip, height, width) in zip(source, found, moves.T, strict=True):
        crop = functional.pad(image, [1] * 4)[
            :, top + 1 : top + 1 + height, left + 1 : left + 1 + width
        ]
        expected = functional.interpolate(crop[None], 20, mode="bilinear")[0]
        assert torch.allclose(ours, expected.flip(2) if flip else expected, atol=1e-5)
    middle = functional.interpolate(source[..., 2:10, 2:10], 20, mode="bilinear")
    assert torch.allclose(images.gather(ids), middle, atol=1e-5)


def test_crop_sizes_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    draw = RandomResizedCrop.get_params
    theirs = np.array(
        [draw(torch.zeros(3, 40, 40), [0.08, 1], [3 / 4, 4 / 3]) for _ in range(2000)]
    )
    policy = policy_of(Settings(crop_area=0.08))
    ours = policy.draw(20_000, np.random.default_rng(0))[[0, 1, 3, 4]].T
    assert ours.mean(0) + np.array([4, 4, 0, 0]) == approx(theirs.mean(0), abs=0.5)
    assert ours.std(0) == approx(theirs.std(0), abs=0.5)


def test_a_transformers_gradient_in_bf16_points_where_it_does_in_float32():
    model = Classifier(Settings(backbone="vit_nano", image_size=16), 4)
    x, gradients = torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(0)), []
    for half in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            loss = functional.cross_entropy(model(x), torch.arange(8) % 4)
        gradients.append(torch.autograd.grad(loss, model.backbone.embed.weight)[0].flatten())
    assert not torch.equal(*gradients)
    assert functional.cosine_similarity(*gradients, dim=0) > 0.99


def test_prompts_act_on_timms_transformer_as_on_ours_with_the_same_weights():
    given = {"pretrained": False, "input_size": 32, "prompt_pool": 6}
    theirs = Classifier(Settings(backbone="timm/test_vit", **given), 4).backbone
    timm_vit = theirs.vit.model
    size = ViTSize(16, 64, 6, 2, 16, 1, 2, mlp_ratio=3, eps=1e-6, learned_positions=True)
    ours = Prompted(ViT(size, 32, "class", decoder=False), 6, 5, 5)
    ours.prompts, ours.keys = theirs.prompts, theirs.keys
    ours.vit.stack.blocks, ours.vit.stack.norm = timm_vit.blocks, timm_vit.norm
    ours.vit.stack.token.copy_(timm_vit.cls_token.flatten())
    ours.vit.stack.positions.copy_(timm_vit.pos_embed[0])
    ours.vit.embed.weight.copy_(timm_vit.patch_embed.proj.weight.movedim(1, -1).flatten(1))
    ours.vit.embed.bias.copy_(timm_vit.patch_embed.proj.bias)
    x = torch.randn(3, 3, 32, 32)
    torch.testing.assert_close(theirs(x, with_cosines=True), ours(x, with_cosines=True))

    hybrid = Classifier(Settings(backbone="timm/mobilevit_xxs", **given), 4)
    with pytest.raises(ReplaybenchError, match="prompts need a plain vision transformer"):
        hybrid(x)


def test_a_missing_package_is_named_and_not_blamed_on_the_network(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    cure = pytest.raises(ReplaybenchError, match=r"needs the package timm\. Install it")
    with cure, zoo.loading("backbone", "resnet18", None):
        zoo.timm_model("backbone", "resnet18", 32, None)


def test_the_gpus_form_of_a_fixed_normalisation_has_batchnorms_values_and_gradients():
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(5, eps=0.1).double().eval()
    for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        tensor.detach().uniform_(0.2, 2)
    x = torch.randn(3, 5, 4, 4).double().requires_grad_()
    ours, theirs = (
        [y, *torch.autograd.grad(y.sin().sum(), [x, norm.weight, norm.bias])]
        for y in (by_running_statistics(norm, x), norm(x))
    )
    torch.testing.assert_close(ours, theirs)
