import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles

from mine.estimators.cca import cca, covariance
from tests.helpers import normal


def fitted(x, y):
    a, b = (torch.tensor(side - side.mean(0)) for side in (x, y))
    return cca(covariance(a, a), covariance(a, b), covariance(b, b))


def test_the_correlations_are_the_cosines_of_the_principal_angles():
    x = normal(200, 5) @ normal(5, 5, seed=1)
    y = x[:, :3] + 2 * normal(200, 3, seed=2)
    found = fitted(x, y)
    assert found.correlations.numpy() == pytest.approx(np.cos(subspace_angles(x - x.mean(0), y - y.mean(0)))[::-1])
    assert (x @ found.x.numpy()).std(0) == pytest.approx(1)


def test_the_expected_correlation_is_that_of_new_rows():
    expected, seen = [], []
    for seed in range(40):
        x = normal(4100, 20, seed=seed)
        y = x[:, :1] + 0.5 * normal(4100, 1, seed=seed + 100)
        found = fitted(x[:100], y[:100])
        expected.append(float(found.expected_correlations(100)[0]))
        seen.append(np.corrcoef((x[100:] @ found.x.numpy())[:, 0], (y[100:] @ found.y.numpy())[:, 0])[0, 1])
    assert np.mean(expected) == pytest.approx(np.mean(seen), abs=0.015)
