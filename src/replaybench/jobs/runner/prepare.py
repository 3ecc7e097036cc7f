"""Make a run's store, stream and features, unless another process already has."""

import logging
from pathlib import Path
from typing import Any

from replaybench.data.download import download
from replaybench.data.integrity import is_whole
from replaybench.data.store import Store
from replaybench.errors import ReplaybenchError
from replaybench.plan.runs import Run
from replaybench.plan.sources import NoCopyError
from replaybench.spec.catalog import DATASETS, Source
from replaybench.spec.project import Project
from replaybench.spec.sizes import CACHED
from replaybench.streams.build import build_stream
from replaybench.util.files import stamp, walk, write_bytes, write_json

log = logging.getLogger(__name__)


def ensure_download(project: Project, name: str) -> Path:
    if not DATASETS[name].checksums and name != "digits":
        raise NoCopyError(name)
    with project.lock(f"download-{name}"):
        download(name, DATASETS[name], project.downloads(name), project.machine.mirrors)
    return project.downloads(name)


def ensure_pretrained(project: Project, run: Run, model: str) -> None:
    """`model` is one of the run's. Building it downloads it."""
    from replaybench.models.classifier import Classifier
    from replaybench.models.encoders import Encoder
    from replaybench.models.pretrained import revision

    if model == run.backbone_model:
        Classifier(run.settings, classes=2)
    else:
        Encoder(model, run.settings.encoder_size, None, "cpu")
    write_json(project.pretrained(model), {"model": model, "revision": revision(model)})


def fetch_all(project: Project, run: Run) -> None:
    """All that the run would otherwise download."""
    if not run.source.path and not project.store(run.source.key).exists():
        ensure_download(project, run.source.dataset)
    for model in run.models:
        if not project.pretrained(model).exists():
            ensure_pretrained(project, run, model)


def ensure_store(project: Project, source: Source) -> Path:
    folder = project.store(source.key)
    checked = project.work / "checked" / source.key
    with project.lock(source.key):
        if not _is_sound(folder, checked):
            from replaybench.data.ingest import build_store

            origin = Path(source.path) if source.path else ensure_download(project, source.dataset)
            if source.path and not origin.exists():
                raise ReplaybenchError(
                    f"neither {origin} nor its store is here. Run 'dvc pull', or restore the data."
                )
            log.info("Building the store %s", source.key)
            build_store(source, origin, folder, project.work)
        write_bytes(checked, _stamp(folder))
    return folder


def _stamp(folder: Path) -> bytes:
    return stamp(walk(folder)).encode()


def _is_sound(folder: Path, checked: Path) -> bool:
    """A store is read through again whenever its files have been touched."""
    if not (folder / "store.json").exists():
        return False
    if (checked.exists() and checked.read_bytes() == _stamp(folder)) or is_whole(folder):
        return True
    log.warning("The store %s is damaged, and is built again", folder)
    return False


def ensure_stream(project: Project, run: Run) -> Path:
    file = project.stream(run.stream)
    if not file.exists():
        store = Store(ensure_store(project, run.source))
        stream = build_stream(
            run.settings, store.labels["train"], store.labels["test"], store.times
        )
        stream.save(file, project.work)
    return file


def ensure_features(project: Project, run: Run) -> Path:
    folder, settings = project.features(str(run.features)), run.settings
    with project.lock(folder.name):
        if not (folder / "features.json").exists():
            from replaybench.jobs.machine.devices import choose_device, keep_freed_memory
            from replaybench.models.encoders import Encoder
            from replaybench.models.extract import Chosen, extract

            keep_freed_memory()
            weights, device = (
                run.weights.path if run.weights else None,
                choose_device(project.machine),
            )
            encoder = Encoder(
                settings.encoder,
                settings.encoder_size,
                weights,
                device,
                precision=settings.encoder_precision,
                normalize=settings.encoder_normalize,
                resize=settings.encoder_resize,
                crop=settings.encoder_crop,
            )
            store = Store(ensure_store(project, run.source))
            images: Any = store.images["train"]
            if settings.backbone == CACHED:
                images = Chosen(store, settings.train_per_class, settings.test_per_class)
            extract(images, encoder, folder, project.work / "features" / folder.name)
    return folder
