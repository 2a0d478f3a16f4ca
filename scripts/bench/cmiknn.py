"""tigramite's CMIknn (Runge, 2018), a peer for the conditional test. It knows nothing of groups, time or categories."""

import numpy as np
import pandas as pd

from scripts.bench.peers import peer

SHUFFLES = 39  # in place of its 500, which take a minute a test. p ≤ 0.05 is then exactly the top two of 40


def p_value(x: np.ndarray, y: np.ndarray, given: np.ndarray | pd.DataFrame, seed: int) -> float:
    test = peer("tigramite.independence_tests.cmiknn").CMIknn(sig_samples=SHUFFLES, workers=1, seed=seed)
    return float(test.run_test_raw(*map(_numbers, (x, y, given)))[1])


def _numbers(values: np.ndarray | pd.DataFrame) -> np.ndarray:
    """Text becomes its codes."""
    frame = pd.DataFrame(values)
    return frame.apply(lambda own: own if pd.api.types.is_numeric_dtype(own) else own.factorize()[0]).to_numpy(float)
