"""Encoders, from weights files that the tests make, and the stage that runs them."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from support import ROOT, Lab, noise, trained_in

from replaybench.config.project import Project
from replaybench.data.features import Features
from replaybench.errors import ReplaybenchError
from replaybench.models import extract
from replaybench.models.backbone import Meter
from replaybench.models.counting import Counter
from replaybench.models.encoders import Encoder
from replaybench.models.onednn import OneDnnLinear
from replaybench.plan.runs import make_run
from replaybench.plan.sources import Sources

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def saved(model, file):
    safetensors.torch.save_file(model.state_dict(), file)
    return str(file)


def timm_model(name, seed=0):
    import timm

    torch.manual_seed(seed)
    return timm.create_model(name).eval()


def by_pillow(images, side, interpolation):
    scaled = [
        Image.fromarray(x).resize((side, side), Image.Resampling[interpolation]) for x in images
    ]
    return torch.tensor(np.stack(scaled)).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("options", "side", "whole", "interpolation"),
    [
        ({}, 224, 224, "BICUBIC"),
        ({}, 20, 20, "BICUBIC"),
        ({"resize": "bilinear"}, 224, 224, "BILINEAR"),
        ({"crop": 0.875}, 224, 256, "BICUBIC"),
    ],
)
def test_images_are_resized_as_pillow_does_it(tmp_path, options, side, whole, interpolation):
    file, images = saved(timm_model("resnet10t"), tmp_path / "w.safetensors"), noise(2)
    encoder = Encoder("timm/resnet10t", side, file, "cpu", **options)
    found = 255 * encoder.resized(torch.tensor(images).permute(0, 3, 1, 2))
    middle = slice((whole - side) // 2, (whole + side) // 2)
    errors = (found - by_pillow(images, whole, interpolation)[..., middle, middle]).abs()
    assert errors.max() < 1.01 and errors.mean() < 0.1


def test_a_run_that_names_pytorchs_resizing_keeps_the_names_of_its_record_and_features(tmp_path):
    (file,) = ROOT.glob("reports/cpu/records/cifar100-fecam-b0-s0-81eff54fc716-*.json")
    record, sources = json.loads(file.read_text()), Sources(Project(tmp_path))
    kept = make_run(record["settings"] | {"encoder_resize": "pytorch"}, sources)
    assert (kept.run_id, kept.features) == (record["run_id"], record["provenance"]["features"])
    anew = make_run(record["settings"], sources)
    assert anew.run_id != kept.run_id and anew.features != kept.features


def test_a_timm_model_gets_its_own_preprocessing_at_the_size_asked_for(tmp_path):
    model, images = timm_model("resnet10t"), noise(3, 16) // 2 + 64
    found = Encoder("timm/resnet10t", 48, saved(model, tmp_path / "w.safetensors"), "cpu")(images)
    x = by_pillow(images, 48, "BICUBIC") / 255
    expected = model.forward_features((x - MEAN) / STD).mean((2, 3))
    assert found == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_a_transformer_takes_another_size_too(tmp_path):
    file = saved(timm_model("test_vit"), tmp_path / "w.safetensors")
    assert Encoder("test_vit", 32, file, "cpu")(noise(2)).shape == (2, 64)


def test_inception_is_torchvisions_pooled_output_at_299_px(tmp_path):
    from torchvision.models import inception_v3

    model = inception_v3(transform_input=True, init_weights=False).eval()
    torch.save(model.state_dict(), tmp_path / "w.pth")
    encoder, pooled = Encoder("inception_v3", None, str(tmp_path / "w.pth"), "cpu"), []
    model.avgpool.register_forward_hook(lambda *values: pooled.append(values[2].flatten(1)))
    large = np.array(Image.fromarray(noise(1)[0]).resize((299, 299), Image.Resampling.BILINEAR))
    with torch.no_grad():
        model((torch.tensor(large).permute(2, 0, 1)[None] / 255 - MEAN) / STD)
    found = encoder(noise(1))
    assert (
        found.shape == (1, 2048)
        and np.linalg.norm(found - pooled[0].numpy()) < 0.02 * pooled[0].norm()
    )


def test_weights_that_cannot_be_had_are_an_error(tmp_path, monkeypatch):
    from torchvision.models import _api

    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr(_api, "load_state_dict_from_url", offline)
    with pytest.raises(ReplaybenchError, match=r"no route.*'encoder_weights'"):
        Encoder("inception_v3", None, None, "cpu")
    with pytest.raises(ReplaybenchError, match="is for this model"):
        Encoder("resnet10t", None, saved(torch.nn.Linear(2, 2), tmp_path / "w.safetensors"), "cpu")
    with pytest.raises(ReplaybenchError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        Encoder("resnt18.a1_in1k", None, None, "cpu")


def test_extraction_goes_on_from_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "SAVE_SECONDS", 0)
    images, sizes = noise(200, 8), []

    class Failing(Encoder):
        def __call__(self, pixels):
            sizes.append(len(pixels))
            if len(sizes) == 4:
                raise KeyboardInterrupt
            return super().__call__(pixels)

    arguments = (
        images,
        Failing("pixels", None, None, "cpu"),
        tmp_path / "done",
        tmp_path / "work" / "a",
    )
    with pytest.raises(KeyboardInterrupt):
        extract.extract(*arguments)
    assert not (tmp_path / "done").exists()
    extract.extract(*arguments)
    assert sizes == [1, 64, 64, 64, 1, 64, 8]
    expected = images.transpose(0, 3, 1, 2).reshape(200, -1) / 255
    assert Features(tmp_path / "done").vectors == pytest.approx(expected, abs=1e-6)


def test_weights_name_a_run_by_their_content(tmp_path):
    names = []
    for file, content in ("a", b"1"), ("b", b"1"), ("a", b"2"):
        (tmp_path / file).write_bytes(content)
        run = Lab(tmp_path).run(selector="cares", encoder_weights=str(tmp_path / file))
        names.append((run.run_id, run.features))
    assert names[0] == names[1] and not set(names[0]) & set(names[2])


@pytest.mark.slow
def test_features_are_made_once_and_only_their_users_wait_for_them(workflow):
    grid = {"selector": ["uniform", "cares"]}
    workflow.study(grid=grid, settings={"encoder": "no_such_model"}, seeds=2)
    output = workflow.snakemake("runs", fails=True)
    assert "unknown encoder" in output
    assert [record["settings"]["selector"] for record in workflow.records()] == ["uniform"] * 2
    workflow.study(grid=grid, settings={"encoder": "pixels"}, seeds=2)
    output = workflow.snakemake("runs")
    assert output.count("encoded 1442 of 1442") == 1 and len(trained_in(output)) == 2
    cares, _, uniform, _ = workflow.records()
    assert cares["encoder_seconds"] > 0 < cares["selection_seconds"]
    assert uniform["encoder_seconds"] is None


@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize("shape", [(5, 48), (3, 7, 48), (2, 4, 3, 48)])
def test_a_frozen_linear_layer_equals_float64_whichever_library_multiplies(shape, biased):
    torch.manual_seed(0)
    layer, x = (
        torch.nn.Linear(48, 33, bias=biased),
        torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]),
    )
    with torch.no_grad(), OneDnnLinear():
        found = layer(x)
    expected = layer.double()(x.double())
    assert found.numpy() == pytest.approx(expected.detach().numpy(), abs=1e-5)


def test_onednn_layers_have_the_derivatives_and_the_cost_of_pytorchs():
    found, costs = [], []
    for dtype in torch.float32, torch.float64:
        torch.manual_seed(0)
        layer, x = torch.nn.Linear(24, 40).to(dtype), torch.randn(3, 5, 24).to(dtype)
        inputs = x.requires_grad_(), *layer.parameters()
        with Counter(meter := Meter()), OneDnnLinear():
            y = layer(x).relu_()
        first = torch.autograd.grad((y**3).sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), inputs)
        found.append([y, *first, *second])
        costs.append(meter.measured)
    assert costs == [3 * 15 * 24 * 40] * 2
    for ours, exact in zip(*found, strict=True):
        assert (ours - exact).norm() < 1e-5 * exact.norm()
