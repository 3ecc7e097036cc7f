"""CARES's time and memory on one core, beside apricot's facility location if it is installed.

The features are synthetic: 2,048 non-negative dimensions, in clusters within each of 10 classes.
apricot is given CARES's weighted matrices ready made, so only the greedy parts are compared.
"""

import importlib.util
import resource
import time

import numpy as np
from threadpoolctl import threadpool_limits

from replaybench import select_exemplars
from replaybench.selectors import coverage


def synthetic(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    labels, centres = np.arange(count) % 10, rng.standard_normal((10, 20, 2048), np.float32)
    features = np.empty((count, 2048), np.float32)
    for row, label in enumerate(labels):
        noise = rng.uniform(0.5, 1.5) * rng.standard_normal(2048)
        features[row] = np.maximum(centres[label, 0] + centres[label, rng.integers(20)] + noise, 0)
    return features, labels


def against_apricot(features: np.ndarray, labels: np.ndarray, budget: int) -> None:
    from apricot import FacilityLocationSelection

    seconds, objectives = np.zeros((2, 2))
    for label in (0, *range(10)):  # the first round is a warm-up
        z = coverage.unit_rows(features[labels == label])
        k = coverage.neighbourhood_size(len(z), budget // 10, 0.4)
        value = z @ z.T
        value *= coverage.density_scores(coverage.radii(value, k, "euclidean"))[:, None]
        start = time.perf_counter()
        ours = coverage.lazy_greedy(value, budget // 10)
        middle = time.perf_counter()
        theirs = FacilityLocationSelection(budget // 10, "precomputed", optimizer="lazy").fit(value)
        keep = label > 0
        seconds = keep * seconds + (middle - start, time.perf_counter() - middle)
        objectives = keep * objectives + [
            value[rows].max(0).sum() for rows in (ours, theirs.ranking)
        ]
    for name, taken, objective in zip(("replaybench", "apricot"), seconds, objectives, strict=True):
        print(f"  greedy alone, {name}: {taken:.2f} s, objective {objective:.3f}")


def main() -> None:
    sizes = (6000, 2000), (60_000, 20_000)
    for count, budget in sizes:
        features, labels = synthetic(count)
        start = time.perf_counter()
        select_exemplars(features, labels, budget)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{budget:,} from {count:,}: {seconds:.2f} s, peak {peak:.2f} GB with the features")
    if importlib.util.find_spec("apricot"):
        print(f"{sizes[0][1]:,} from {sizes[0][0]:,}:")
        against_apricot(*synthetic(sizes[0][0]), sizes[0][1])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
