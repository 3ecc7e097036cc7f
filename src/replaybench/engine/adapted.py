"""Score a model through a test-time adapter. Labels stay here, and the adapter works on a copy."""

import copy
import functools
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaybench.adapters.base import Adapter, Arrival
from replaybench.engine.evaluate import Evaluator
from replaybench.engine.images import draw_moves, upload
from replaybench.engine.stepper import autocast
from replaybench.errors import ReplaybenchError
from replaybench.methods.base import Method
from replaybench.models.backbone import Meter
from replaybench.plan import parts
from replaybench.randomness import generator


class AdaptedEvaluator(Evaluator):
    def score(self, method: Method, position: int, task_end: bool, **labels: Any) -> None:
        s, stream = self.settings, self._stream
        begun = stream.task_starts < position
        ends = np.bincount(stream.class_tasks)[begun].cumsum().tolist()
        model = copy.deepcopy(method.model)
        model.backbone.meter, model.watcher = Meter(), None
        part = parts.find("adapter", s.adapter)
        rng = generator(s.seed, "adapter", len(ends))
        adapter = part.load(Adapter)(model, ends, s, s.of(part.name, part.options), rng)

        rows, start = self._order(begun), time.perf_counter()
        if s.test_mode == "held_out":
            self._show(adapter, rows[::2], learn=True)
            rows, start = rows[1::2], time.perf_counter()
        scores, flags = self._show(adapter, rows, learn=s.test_mode != "held_out")
        if not scores.amax(1).isfinite().all():
            raise ReplaybenchError(
                f"{s.adapter}'s scores are not finite. Lower 'adapter_lr' from {s.adapter_lr}."
            )
        measures = {"images_per_second": round(len(rows) / (time.perf_counter() - start), 1)}
        measures |= _detectors(
            flags, scores, upload(stream.scored_labels[rows], scores.device), ends
        )
        counts = self._count(upload(self._facts(method, rows), scores.device), scores)
        self._add(rows, counts, begun, task_end, labels | measures)
        self.points[-1]["sampled"] = [False] * len(begun)
        if s.test_mode == "carry_over":
            method.model.load_state_dict(model.state_dict())

    def _order(self, begun: np.ndarray) -> np.ndarray:
        """The shuffle starts from the store's order, so that labels play no part in it."""
        stream, s = self._stream, self.settings
        rows = np.flatnonzero(begun[stream.scored_tasks])
        rows = rows[np.argsort(stream.scored_ids[rows])]
        if s.test_order == "class_sorted":
            return rows[np.argsort(stream.scored_labels[rows], kind="stable")]
        return generator(s.seed, "test order", int(begun.sum())).permutation(rows)

    def _show(
        self, adapter: Adapter, rows: np.ndarray, learn: bool
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each image once. Returns scores over all classes, and what each detector flagged."""
        images, outcomes = self._images, []
        for ids in upload(self._stream.scored_ids[rows], images.device).split(
            self.settings.test_batch_size
        ):
            batch = Arrival(images.gather(ids), functools.partial(self._augmented, ids, adapter))
            with autocast(self.settings, images.device), torch.set_grad_enabled(learn):
                outcomes.append(adapter.predict(batch))
        scores = torch.cat([outcome.scores.detach().float() for outcome in outcomes])
        unseen = len(self._stream.class_order) - scores.shape[1]
        flags = {name: torch.cat([o.flags[name] for o in outcomes]) for name in outcomes[0].flags}
        return torch.nn.functional.pad(scores, (0, unseen), value=-torch.inf), flags

    def _augmented(self, ids: Tensor, adapter: Adapter) -> Tensor:
        moves = draw_moves(len(ids), self.settings, adapter.rng)
        return self._images.gather(ids, upload(moves, ids.device))


def _detectors(
    flags: dict[str, Tensor], scores: Tensor, labels: Tensor, ends: list[int]
) -> dict[str, Any]:
    """A retained image should be rightly classified; a corrected one should really be old."""
    deserved = {"retention": scores.argmax(1) == labels, "correction": labels < [0, *ends][-2]}
    measures: dict[str, Any] = {}
    for name, fired in flags.items():
        count, right = int(fired.sum()), int((fired & deserved[name]).sum())
        measures[f"{name}_rate"] = 100 * count / len(fired)
        measures[f"{name}_precision"] = 100 * right / count if count else None
    return measures
