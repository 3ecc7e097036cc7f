"""A small stored run per method. Run this file to store them again.

They are in float64. In float32 the rounding of another processor flips a ReLU, and the weights
soon differ by more than a real fault would move them.
"""

import tempfile
from pathlib import Path

import torch
from support import CONTRACTS, Lab, finish

from replaybench.files import write_json

FILE = Path(__file__).with_name("stored_runs.json")


def summary(lab, name):
    """How far the run moved each layer, what it kept and how it scored."""
    torch.set_default_dtype(torch.float64)
    try:
        training = lab.training("eager", **CONTRACTS[name], split="validation")
        layers = [weight.detach() for weight in training.model.parameters() if weight.ndim > 1]
        before = [weight.clone() for weight in layers]
        results = finish(training).results()
    finally:
        torch.set_default_dtype(torch.float32)
    return {
        "passes": training.model.meter.passes,
        "buffer": training.method.memory().ids.tolist(),
        "final_acc": round(results["final_acc"], 4),
        "moved": [float(f"{(a - b).norm():.7g}") for a, b in zip(layers, before, strict=True)],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        write_json(FILE, {name: summary(lab, name) for name in CONTRACTS})
