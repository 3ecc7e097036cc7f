"""The `provenance` section of a record, which says how and where its run was made."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from replaybench.config.machine import processor_name
from replaybench.config.model_inputs import checkpoint_name
from replaybench.data.cache import DatasetCache
from replaybench.data.features import Features
from replaybench.plan.records import read_record
from replaybench.plugins import registry
from replaybench.provenance.revision import core_source
from replaybench.runner.devices import Mode
from replaybench.runner.paths import RunPaths
from replaybench.util.version import VERSION


def now() -> str:
    """Return the present time in UTC, in ISO 8601 form."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def provenance(
    paths: RunPaths, mode: Mode, cache: DatasetCache, features: Features | None
) -> dict[str, Any]:
    """Return the data, code, pretrained models, parent and machine of a run that starts now."""
    run = paths.run
    source = run.source
    found: dict[str, Any] = {
        "started": now(),
        **registry.user_files().snapshot.commit,
        "core_source": core_source(),
        "data": {
            "fingerprint": source.fingerprint,
            "content": cache.content,
            "variant": source.variant,
        },
        "stream": run.stream,
        "features": run.features,
        **asdict(mode),
        "processor": torch.cuda.get_device_name() if mode.device == "cuda" else processor_name(),
        "python": platform.python_version(),
        "versions": {
            "replaybench": VERSION,
            "torch": torch.__version__,
            "numpy": np.__version__,
        },
        "resumed": [],
    }
    for each in (run, *run.ancestors):
        for model in each.models:
            if each.settings.pretrained or model != each.backbone_model:
                found.setdefault("checkpoints", {})[model] = checkpoint_name(model)
    if paths.project.is_smoke:
        found["smoke"] = True
    if features:
        found["encoder"] = features.made_with
    if paths.parent:
        parent = read_record(paths.parent.result)
        found["parent"] = {key: parent[key] for key in ("run_id", "code_hash", "weights_sha256")}
    return found
