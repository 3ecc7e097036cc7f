"""A pretrained model gets the input that it was trained on, and all of its own weights."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from hub_files import write_checkpoint
from made_up import Report
from PIL import Image
from support import TINY, Lab, noise, write_images

import replaybench
from replaybench.core.inputs import Images, with_own_input
from replaybench.errors import ReplaybenchError
from replaybench.models.classifier import Classifier
from replaybench.models.encoders import Encoder
from replaybench.settings import Settings

CPU = torch.device("cpu")
MEAN, STD = np.array([0.1, 0.5, 0.9]), np.array([0.2, 0.3, 0.4])


@pytest.fixture
def hub(project):
    """A transformer that was trained on 48 px, scaled bicubically."""
    given = write_checkpoint(project)[1]
    said = {"size": 48, "resample": 3, "image_mean": [*MEAN], "image_std": [*STD]}
    (project / "preprocessor_config.json").write_text(json.dumps(said))
    return given


def by_pillow(image, side, kernel):
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1))
    return np.stack([np.asarray(plane.resize((side, side), kernel)) for plane in planes], 2)


def first_input(lab, **settings):
    run = lab.run(**settings)
    store, ids = lab.inputs(run)[0], torch.tensor([0])
    x = Images(store, "train", with_own_input(run.located), CPU).gather(ids)
    return store.images["train"][0], x[0].permute(1, 2, 0).numpy()


def test_a_backbone_gets_its_own_size_scaling_and_normalisation(project, hub):
    image, found = first_input(Lab(project), **hub)
    expected = by_pillow(image, 48, Image.Resampling.BICUBIC).clip(0, 255)
    assert np.abs(255 * (found * STD + MEAN) - expected).mean() < 0.5


def test_every_pixel_reaches_a_model_that_takes_smaller_images(lab):
    image, found = first_input(lab, image_size=48, input_size=12, normalize="unit")
    assert np.allclose(255 * found, by_pillow(image, 12, Image.Resampling.BILINEAR), atol=0.01)


def test_photos_are_not_shrunk_below_a_models_input_and_import_says_so(project, hub, monkeypatch):
    write_images(project / "photos", noise(20, 100)[:, :60], [0, 1] * 10, "ab")
    given = {"dataset": "photos", "max_steps": 1, "buffer": 5}
    as_encoder = {"encoder": hub["backbone"], "encoder_weights": hub["backbone_weights"]}
    said = []
    monkeypatch.setattr("replaybench.plan.sources.log.info", lambda _, words: said.append(words))
    for model in hub, {"backbone": "features", **as_encoder}:
        assert replaybench.run(**given, **model)["settings"]["image_size"] == 48
    assert "stored at 48 px. 20 are not square, and lose their ends: up to 40%" in str(said)


def test_an_encoder_whose_patches_do_not_fit_names_its_own_setting(project, hub):
    given = {"encoder": hub["backbone"], "encoder_weights": hub["backbone_weights"]}
    with pytest.raises(ReplaybenchError, match="Set 'encoder_size: 12'"):
        Lab(project).training(backbone="features", encoder_size=10, **given)


def test_an_encoder_enlarges_as_pillow_does(hub):
    encoder = Encoder(hub["backbone"], None, hub["backbone_weights"], "cpu")
    seen, image = [], noise(1, 12) // 2 + 64
    encoder.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    encoder(image)
    found = 255 * (seen[0][0].permute(1, 2, 0).numpy() * STD + MEAN)
    assert np.abs(found - by_pillow(image[0], 48, Image.Resampling.BICUBIC)).max() < 1.5


def test_a_loaded_model_takes_the_datasets_own_images(project):
    model = replaybench.load_model(replaybench.run(**TINY, input_size=24, stop_after_task=1))
    x = torch.randn(2, 3, 12, 12)
    enlarged = torch.nn.functional.interpolate(x, 24, mode="bilinear")
    assert torch.allclose(model(x), model(enlarged), atol=1e-4)


def loaded(folder, change):
    theirs = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(change(theirs), file := folder / "weights.safetensors")
    ours = Classifier(Settings(backbone="timm/test_resnet", backbone_weights=str(file)), 2)
    first = next(ours.backbone.parameters())
    return torch.equal(first, next(iter(theirs.values())))


def under(*prefixes):
    return lambda weights: {p + k: v.clone() for p in prefixes for k, v in weights.items()}


@pytest.mark.parametrize("prefix", ["", "teacher.", "module.encoder_q."])
def test_a_prefix_on_the_keys_is_handled(tmp_path, prefix):
    assert loaded(tmp_path, under(prefix))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "running" not in k}, "has no .*running_mean"),
        (lambda w: w | {"layer9.weight": torch.ones(1)}, "no place for the file's layer9.weight"),
        (under("student.", "teacher."), "several models, under 'student.' and 'teacher.'"),
    ],
)
def test_a_file_must_match_the_model_in_both_directions(tmp_path, change, message):
    with pytest.raises(ReplaybenchError, match=message):
        loaded(tmp_path, change)


def test_all_rows_of_a_study_share_the_store_that_a_pretrained_one_needs(project, hub):
    write_images(project / "photos", noise(20, 60), [0, 1] * 10, "ab")
    study = {"settings": {"dataset": "photos"}, "grid": {"method": ["er", "big"]}, "seeds": 1}
    report = Report(project, variants={"big": {"method": "er", **hub}}, claims=[], **study)
    small, big = report.plan.runs.values()
    assert small.stream == big.stream and (small.settings.image_size, small.settings.side) == (
        48,
        32,
    )
