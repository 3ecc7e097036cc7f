"""The ImageNet version of RandAugment, which RAR's code uses. Pillow gives the expected images."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from support import noise

from replaybench.core.augment import policy_of
from replaybench.errors import ReplaybenchError
from replaybench.settings import Settings

PIXELS = noise(1) // 2 + 90  # short of the full range, so that there is contrast to stretch
STILL = {"image_size": 32, "augmentation": "randaugment", "crop_padding": 0, "flip": False}
STILL |= {"randaugment_version": "imagenet", "randaugment_magnitude": 14}


def warped(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix)


def enhanced(kind):
    return lambda image: kind(image).enhance(0.94)


def cut_out(image):
    ImageDraw.Draw(image).rectangle((6, 0, 6 + 18.7, 18.7), (125, 123, 114))
    return image


AT_14 = [
    warped(1, 0.14, 0, 0, 1, 0),
    warped(1, 0, 0, 0.14, 1, 0),
    warped(1, 0, 46.7, 0, 1, 0),
    warped(1, 0, 0, 0, 1, 46.7),
    lambda image: image.rotate(14),
    enhanced(ImageEnhance.Brightness),
    enhanced(ImageEnhance.Color),
    enhanced(ImageEnhance.Contrast),
    enhanced(ImageEnhance.Sharpness),
    lambda image: ImageOps.posterize(image, 1),
    lambda image: ImageOps.solarize(image, 120),
    lambda image: ImageOps.solarize(image.point(lambda value: min(255, value + 51)), 128),
    ImageOps.autocontrast,
    ImageOps.equalize,
    ImageOps.invert,
    cut_out,
]


@pytest.mark.parametrize("number", range(16))
def test_each_operation_is_pillows(number):
    policy = policy_of(Settings(**STILL, randaugment_count=1))
    draws = torch.tensor([0, 0, 0, 0.1, 0.5, 2 * number])[:, None]
    found = policy.apply(torch.tensor(PIXELS), torch.tensor([0]), draws)[0].int().numpy()
    expected = np.array(AT_14[number](Image.fromarray(PIXELS[0])))
    assert (abs(found - expected) > 1).mean() < 0.002  # a turn may round one pixel the other way


def test_three_operations_blank_a_third_of_small_images():
    policy, ids = policy_of(Settings(**STILL, randaugment_count=3)), torch.zeros(400).long()
    draws = torch.tensor(policy.draw(len(ids), np.random.default_rng(0)))
    first, second = (policy.apply(torch.tensor(noise(1, seed=s)), ids, draws) for s in (0, 1))
    blank = (first == second).flatten(1).all(1)
    assert blank.float().mean().item() == pytest.approx(1 - (14 / 16) ** 3, abs=0.06)


def test_an_unknown_version_is_named():
    with pytest.raises(ReplaybenchError, match="Did you mean 'imagenet'"):
        policy_of(Settings(**STILL), '["randaugment", {"version": "imagnet"}]')
