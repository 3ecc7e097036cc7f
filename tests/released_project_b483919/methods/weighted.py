# ruff: noqa: I001
import json
import os
from pathlib import Path

from scaling import Scale

from lib.weights import REPLAY
from replaybench.declare import About
from replaybench.extend import Method, cross_entropy

ABOUT = About("Weighted", scratch=("last",))
HERE = Path(__file__).parent
STEPS = [0]


class Weighted(Method):
    def setup(self):
        self.weight = REPLAY * json.loads((HERE / "weighted.json").read_text())["weight"]
        self.weight *= len(os.listdir(HERE.parent / "lib")) * float(os.getenv("BOOST", 1))

    def begin_segment(self):
        self.scale = Scale()

    def learn(self, batch):
        STEPS[0] += 1
        return self.update(self.loss, batch, self.buffer.draw(4))

    def loss(self, new, old):
        replay = cross_entropy(self.predict(old.x), old.y)
        return cross_entropy(self.predict(new.x), new.y) + self.weight * replay

    def predict(self, x):
        return self.scale(self.model(x)) + STEPS[0]
