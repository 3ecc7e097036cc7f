"""What a record says about how its run was made."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from replaybench.config.machine import processor_name
from replaybench.config.model_inputs import checkpoint_name
from replaybench.plan.runs import Run
from replaybench.plugins import registry
from replaybench.provenance.revision import core_source
from replaybench.runner.devices import Mode
from replaybench.util.version import VERSION


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def provenance(run: Run, mode: Mode, content: str) -> dict[str, Any]:
    """The data, code, checkpoints and machine of a run that starts now."""
    source = run.source
    checkpoints = {
        model: checkpoint_name(model)
        for each in (run, *run.ancestors)
        for model in each.models
        if each.settings.pretrained or model != each.backbone_model
    }
    return {
        "started": now(),
        **registry.user_files().snapshot.commit,
        "core_source": core_source(),
        "data": {"fingerprint": source.fingerprint, "content": content, "variant": source.variant},
        "stream": run.stream,
        "features": run.features,
        **({"checkpoints": checkpoints} if checkpoints else {}),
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
