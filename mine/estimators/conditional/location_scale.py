"""Columns as location(z) + scale(z) × noise, with one basis for all of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from mine.estimators.conditional.regression import Basis, Regressors, Selection, select_terms
from mine.statistics.columns import leading
from mine.statistics.conditional import FEW, TINY

Map = Callable[[np.ndarray], np.ndarray]


class LocationScale(NamedTuple):
    noise: np.ndarray  # (n, p)
    location: np.ndarray  # (n, p)
    scale: np.ndarray  # (n, p)
    blurred: Map  # an order of the rows -> the noise, less what the fit would make of the noise in that order
    basis: Basis
    selection: Selection


def fit_location_scale(
    basis: Basis, given: Regressors, columns: np.ndarray, is_scaled: np.ndarray, pilot: Selection
) -> LocationScale:
    """`basis` holds the classes, and `pilot` a first search for the terms of `columns` (n, p)."""
    model, constant, scale = basis.extended(pilot.lean), Basis.of(0 * basis.classes), np.ones_like(columns)
    left = model.residuals(columns)
    is_scaled = is_scaled & (left.std(0) > TINY)
    inputs = given._replace(numbers=np.hstack([leading(columns - left, 1).round(9), given.numbers]), lines=left[:, :0])
    stages = [constant.extended(select_terms(constant, inputs, log_sizes(left[:, is_scaled])).lean), basis]
    scale[:, is_scaled] = fit_scale(stages, left[:, is_scaled] / _kept(model))[0]
    basis = replace(basis, root=np.exp(-np.log(scale).sum(1, keepdims=True) / max(1, is_scaled.sum())))

    # A close link shows errors that neither side does, so each column less what the others tell of it is an aim too.
    plain = columns / np.maximum(left.std(0), TINY)
    left = basis.extended(pilot.lean).residuals(plain)
    partial = plain @ np.linalg.pinv(left.T @ left / len(left), TINY, hermitian=True)
    selection = select_terms(basis, given, np.hstack([plain, partial]), pilot.clear)
    model = basis.extended(selection.lean)
    locate, shrink = reduced_rank(model, columns, scale)
    location, kept = locate(columns), _kept(model)
    left = columns - location + (1 / kept - 1) * shrink(columns - location)  # with the noise's covariance again
    scale[:, is_scaled], smoothers = fit_scale(stages, left[:, is_scaled])
    noise = left / scale

    def blurred(order: np.ndarray) -> np.ndarray:
        moved = (left - (1 - kept) * shrink(left) - locate(noise[order] * scale)) / scale
        moved[:, is_scaled] /= np.exp(sum(smooth(_scores(noise[order][:, is_scaled])) for smooth in smoothers))
        return moved

    return LocationScale(noise, location, scale, blurred, model, selection)


def _kept(basis: Basis) -> np.ndarray:
    """(n, 1): the share of a row's noise that its residual keeps. For a row that is nearly alone, that of a pair."""
    return np.sqrt(np.maximum(1 - basis.leverage, 0.5))


def reduced_rank(basis: Basis, values: np.ndarray, scale: np.ndarray | float = 1.0) -> tuple[Map, Map]:
    """Least squares, shrunk to the few directions across the columns in which the fit stands out from its own error.

    For a row's fit f with error covariance N, that is the posterior mean L (I + Lᵀ N⁻¹ L)⁻¹ Lᵀ N⁻¹ f, where the
    loadings L come from `values` (n, p). Gives the map from any values to their shrunk fit, and the shrinkage alone.
    """
    fitted, weights, freedom = basis.fitted(values), basis.root[:, 0] ** 2, basis.leverage.sum()
    left, errors = (values - fitted) / scale, np.broadcast_to(scale * np.sqrt(basis.leverage), values.shape)
    noise = left.T @ left / max(len(left) - freedom, 1)
    noise += np.diag(TINY * noise.diagonal() + TINY**2)
    signal, pooled = basis.root * (fitted - np.average(fitted, 0, weights)), noise * (errors.T * weights @ errors)
    ratios, directions = eigh(signal.T @ signal, pooled)
    kept = ratios > (1 + np.sqrt(len(noise) / freedom)) ** 2  # the most that noise gives (Marchenko and Pastur)
    if kept.sum() > FEW:
        return basis.fitted, np.asarray
    loadings = (pooled @ directions[:, kept] * np.sqrt((ratios[kept] - 1) / weights.sum())).T
    informed = loadings / errors[:, None] @ np.linalg.inv(noise) / errors[:, None]
    gains = np.linalg.solve(np.eye(len(loadings)) + informed @ loadings.T, informed)

    def shrink(fit: np.ndarray) -> np.ndarray:
        return np.einsum("nrp,np->nr", gains, fit) @ loadings

    return lambda new: (mean := np.average(new, 0, weights)) + shrink(basis.fitted(new) - mean), shrink


def fit_scale(stages: list[Basis], left: np.ndarray) -> tuple[np.ndarray, list[Map]]:
    """The mean of |residual| by Fisher scoring, of geometric mean 1. Each stage fits what those before it left."""
    working, is_alone = log_sizes(left), stages[-1].leverage >= 0.5  # a pair's two residuals are of one size
    for _ in range(FEW):
        log_scale, smoothers = np.zeros_like(left), []
        for basis in stages if left.size else ():
            smoothers.append(reduced_rank(basis, working - log_scale)[0])
            log_scale += smoothers[-1](working - log_scale)
        working = log_scale + _scores(left / np.exp(log_scale)) * ~is_alone
    return np.exp(log_scale - log_scale.mean(0)), smoothers


def log_sizes(left: np.ndarray) -> np.ndarray:
    """log |residual|, softened near 0, where it is mostly noise."""
    return np.log(np.abs(left) / (np.abs(left).mean(0) + TINY**2) + 1 / 8)


def _scores(noise: np.ndarray) -> np.ndarray:
    """Each size's share above the mean, with outliers capped."""
    sizes = np.minimum(np.abs(noise) / (np.abs(noise).mean(0) + TINY**2), 5)
    return sizes - sizes.mean(0)
