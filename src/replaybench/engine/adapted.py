"""Evaluate a model through a test-time adapter, which gets a copy of it and no labels."""

import copy
import functools
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.core.adapter import Adapter, Arrival
from replaybench.core.augment import policy_of
from replaybench.core.inputs import upload
from replaybench.core.method import Method
from replaybench.core.stepper import autocast, repeatable_attention
from replaybench.engine.evaluate import Evaluator
from replaybench.errors import DivergedError, ReplaybenchError
from replaybench.models.backbone import Meter
from replaybench.models.classifier import Classifier
from replaybench.plugins import registry
from replaybench.util.randomness import generator


class AdaptedEvaluator(Evaluator):
    """An evaluator whose scores come from the run's test-time adapter."""

    def score(self, method: Method, position: int, task_end: bool, **labels: Any) -> None:
        """Run a new adapter over the held-out images of all tasks so far, and add the point."""
        s, stream = self.settings, self._stream
        begun = stream.task_starts < position
        ends = np.bincount(stream.class_tasks)[begun].cumsum().tolist()
        model = copy.deepcopy(method.model)
        model.backbone.meter = Meter()  # adaptation is no part of the training cost
        model.watcher = None
        plugin = registry.find("adapter", s.adapter)
        rng = generator(s.seed, "adapter", len(ends))
        kind = plugin.load(Adapter)
        adapter = kind(model, ends, s, plugin.options_for(s), rng)

        rows = self._order(begun)
        if s.test_mode == "held_out":
            self._run(adapter, rows[::2], learn=True)
            rows = rows[1::2]
        start = time.perf_counter()
        scores, flags = self._run(adapter, rows, learn=s.test_mode != "held_out")
        if not scores.amax(1).isfinite().all():
            raise DivergedError(
                f"{s.adapter}'s scores are not finite. Lower 'adapter_lr' from {s.adapter_lr}."
            )
        measures: dict[str, Any] = {
            "images_per_second": round(len(rows) / (time.perf_counter() - start), 1)
        }
        truth = upload(stream.scored_labels[rows], scores.device)
        for name, flagged in flags.items():
            measures |= _precision(name, flagged, adapter.detectors[name](scores, truth, ends))
        packed = upload(self._pack(method, rows), scores.device)
        self._keep_predictions(method, rows, begun, packed, scores)
        counts = self._count(packed, scores)
        self._add_point(rows, counts, begun, task_end, labels | {"measures": measures})
        self.points[-1]["sampled"] = [False for _ in begun]
        if s.test_mode == "carry_over":
            _carry_over(model, method)

    def _order(self, begun: np.ndarray) -> np.ndarray:
        """Return the rows in test order. The shuffle starts from ids, so labels play no part."""
        stream, s = self._stream, self.settings
        rows = np.flatnonzero(begun[stream.scored_tasks])
        rows = rows[np.argsort(stream.scored_ids[rows])]
        if s.test_order == "class_sorted":
            return rows[np.argsort(stream.scored_labels[rows], kind="stable")]
        return generator(s.seed, "test order", int(begun.sum())).permutation(rows)

    def _run(
        self, adapter: Adapter, rows: np.ndarray, learn: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Show each image to the adapter once. Return scores `[n, classes]`, and its flags."""
        images = self._images
        all_ids = upload(self._stream.scored_ids[rows], images.device)
        outcomes = []
        for ids in all_ids.split(self.settings.test_batch_size):
            batch = Arrival(images.gather(ids), functools.partial(self._augmented, ids, adapter))
            attention = repeatable_attention(learn and ids.is_cuda)
            with autocast(self.settings, images.device), torch.set_grad_enabled(learn), attention:
                outcomes.append(adapter.predict(batch))
        scores = torch.cat([outcome.scores.detach().float() for outcome in outcomes])
        unseen = len(self._stream.class_order) - scores.shape[1]
        flags = {name: torch.cat([o.flags[name] for o in outcomes]) for name in outcomes[0].flags}
        return torch.nn.functional.pad(scores, (0, unseen), value=-torch.inf), flags

    def _augmented(self, ids: Tensor, adapter: Adapter) -> Tensor:
        policy = policy_of(self.settings)
        draws = upload(policy.draw(len(ids), adapter.rng), ids.device)
        return self._images.gather(ids, (policy, draws))


def _carry_over(adapted: Classifier, method: Method) -> None:
    """Copy the adapted weights into the method's model, unless that would change a frozen one."""
    model, weights = method.model, adapted.state_dict()
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    if model.frozen:
        frozen |= model.backbone.state_dict(prefix="backbone.").keys()
    for name, before in model.state_dict().items():
        if name in frozen and not torch.equal(before, weights[name]):
            s = method.settings
            raise ReplaybenchError(
                f"'adapter: {s.adapter}' has changed {name}, which is frozen in {s.method}, so it "
                "cannot be carried over. Use 'test_mode: online', or another adapter."
            )
    model.load_state_dict(weights)


def _precision(name: str, flagged: Tensor, deserved: Tensor) -> dict[str, float | None]:
    count, right = int(flagged.sum()), int((flagged & deserved).sum())
    return {
        f"{name}_rate": 100 * count / len(flagged),
        f"{name}_precision": 100 * right / count if count else None,
    }
