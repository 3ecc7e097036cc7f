import numpy as np

from replaybench.declare import About
from replaybench.extend import Staged

ABOUT = About("farthest from the mean", staged=True, pool=2)


class FarOut(Staged):
    def choose(self, batch, count, buffer):
        features = self.learner.embed(batch)
        return np.argsort(-np.linalg.norm(features - features.mean(0), axis=1))[:count]
