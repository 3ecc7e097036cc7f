"""Video frames and bursts stay on one side of a split that we draw."""

import hashlib
import io
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import Lab

from replaybench.data import near_copies
from replaybench.data.near_copies import near_copy_groups
from replaybench.errors import ReplaybenchError


def videos(count, frames, change=None):
    """Each films its own scene, with sensor noise. `change` has a scene and a frame's number."""
    rng, found = np.random.default_rng(0), []
    for _ in range(count):
        blobs = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8))
        scene = np.asarray(blobs.resize((64, 64), Image.Resampling.BICUBIC), float)
        for number in range(frames):
            view = (change(scene, number) if change else scene)[:32, :32]
            found.append((view + rng.normal(0, 6, view.shape)).clip(0, 255).astype(np.uint8))
    return np.stack(found)


def jpeg(scene, number):
    Image.fromarray(scene.astype(np.uint8)).save(file := io.BytesIO(), "jpeg", quality=40 + number)
    return np.asarray(Image.open(file), float)


def moving_object(scene, number):
    scene = scene.copy()
    scene[12:18, 3 * number : 3 * number + 6] = 255
    return scene


CHANGES = {
    "drift": lambda scene, number: scene[:, 2 * number :],
    "shake": lambda scene, number: scene[number % 3 :, number * 2 % 3 :],
    "exposure": lambda scene, number: scene * (0.6 + number / 12),
    "jpeg": jpeg,
    "moving object": moving_object,
}


def groups_of(images, labels):
    return np.array(near_copy_groups(images, range(len(images)), labels))


@pytest.mark.parametrize("change", CHANGES)
def test_each_video_is_one_group(change):
    found = groups_of(videos(12, 8, CHANGES[change]), np.arange(96) // 8 % 4).reshape(12, 8)
    assert (found == found[:, :1]).all() and len(set(found[:, 0])) == 12


def test_handwritten_digits_are_no_near_copies():
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8).repeat(4, 1).repeat(4, 2)[..., None].repeat(3, 3)
    assert len(set(groups_of(images[:600], digits.target[:600]))) == 600


def test_an_image_is_compared_with_a_few_others_however_many_there_are(monkeypatch):
    compared, distances = [], near_copies._distances
    monkeypatch.setattr(near_copies, "LEAF", 100)
    monkeypatch.setattr(
        near_copies, "_distances", lambda x, pairs: compared.extend(pairs) or distances(x, pairs)
    )
    found = groups_of(videos(50, 5), np.arange(250) // 5 % 4).reshape(50, 5)
    assert (found == found[:, :1]).all() and len(compared) < 12 * 250


def save(project, images, labels, **test):
    np.savez(project / "data.npz", x_train=images, y_train=labels, **test)


def planned(project, **settings):
    given = {"dataset": "data.npz", "tasks": 1, "train_per_class": None, "image_size": 32}
    return Lab(project).run(**given | settings)


def videos_on_each_side(project, images, frames, split):
    video = {image.tobytes(): number // frames for number, image in enumerate(images)}
    store, stream = Lab(project).inputs(planned(project, split=split))
    scored = store.images["test" if split == "test" else "train"][stream.scored_ids]
    return [
        {video[x.tobytes()] for x in side} for side in (store.images["train"][stream.ids], scored)
    ]


@pytest.mark.parametrize("split", ["test", "validation"])
def test_no_video_is_on_both_sides_of_a_drawn_split(project, split):
    save(project, images := videos(20, 6, CHANGES["drift"]), np.arange(120) // 6 % 4)
    trained, scored = videos_on_each_side(project, images, 6, split)
    assert len(scored) == 4 and not trained & scored


def test_with_a_stated_split_only_validation_runs_change(project):
    images, labels = videos(12, 6), np.arange(72) // 6 % 2
    save(project, images[:60], labels[:60], x_test=images[60:], y_test=labels[60:])
    trained, scored = videos_on_each_side(project, images, 6, "validation")
    assert len(scored) == 2 and not trained & scored
    before = planned(project).run_id
    (project / "local.yaml").write_text("reading: {data.npz: {near_copies: ignore}}")
    assert planned(project).run_id == before


@pytest.mark.parametrize(("count", "split"), [(2, "test"), (4, "validation")])
def test_a_class_with_too_few_videos_is_a_question(project, count, split):
    save(project, videos(count, 20), np.arange(20 * count) // 20 % 2)
    with pytest.raises(ReplaybenchError, match=r"class '0' are near-copies") as question:
        planned(project, split=split)
    answer = str(question.value).split("put '")[1].split("' in ")[0]
    assert json.dumps("data.npz") in answer
    (project / "local.yaml").write_text(answer)
    assert planned(project, split=split).source.train_images == 16 * count


def test_without_near_copies_every_fifth_image_by_its_hash_is_tested_on(project):
    save(project, images := videos(40, 1), np.arange(40) % 2)
    by_hash = [sorted(images[y::2], key=lambda x: hashlib.sha256(x).digest()) for y in (0, 1)]
    store = Lab(project).inputs(planned(project, split="validation"))[0]
    assert np.array_equal(store.images["test"], [x for own in by_hash for x in own[4::5]])
    assert store.held is None
