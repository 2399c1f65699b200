"""One seed, split into named streams that never share random numbers."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What a fit draws at random. Changing a value changes every answer that depends on it."""

    NETWORK_ROWS = 0
    SPLITS = 1
    CHAINS = 2
    BOOTSTRAP = 3
    TRAINING = 4
    RESAMPLED_ROWS = 5
    RESAMPLED_OUTCOMES = 6
    POSTERIOR_PREDICTIVE = 7
    PREDICTIVE_PLOT = 8
    PRIOR_PREDICTIVE = 9


def child_seed(seed: int, *path: int) -> int:
    """An independent seed for the task at `path` under `seed`."""
    return int(np.random.SeedSequence(seed, spawn_key=path).generate_state(1)[0])
