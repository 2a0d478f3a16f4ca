"""What a sceptical reviewer would compute instead: three held-out lower bounds, in nats, that owe nothing to mine."""

import warnings

import numpy as np
import torch
from scipy.special import logsumexp
from scipy.stats import entropy
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler
from torch import nn


def _label_entropy(labels: np.ndarray) -> float:
    return float(entropy(np.bincount(labels)))


def _vectors(values: np.ndarray) -> np.ndarray:
    """Sequences (N, C, L) are averaged over their steps, and images flattened."""
    return (np.nanmean(values, 2) if values.ndim == 3 else values.reshape(len(values), -1)).astype(float)


def linear_probe(x: np.ndarray, labels: np.ndarray) -> float:
    """Logistic regression with a tuned penalty, in five folds."""
    x, losses = _vectors(x), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(x):
        scaler = StandardScaler().fit(x[train])
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegressionCV(Cs=[1e-3, 1e-2, 1e-1], cv=2, scoring="neg_log_loss")
            chances = model.fit(scaler.transform(x[train]), labels[train]).predict_proba(scaler.transform(x[test]))
            losses.append(log_loss(labels[test], chances, labels=model.classes_))
    return _label_entropy(labels) - float(np.mean(losses))


def small_cnn(images: np.ndarray, labels: np.ndarray, steps: int = 400) -> float:
    """Two strided convolutions with batch norm, dropout and a linear layer, in three folds."""
    torch.manual_seed(0)
    x, y, losses = torch.tensor(images / images.max()).float(), torch.tensor(labels).long(), []
    for train, test in KFold(3, shuffle=True, random_state=0).split(labels):
        blocks = [(x.shape[1], 16, 5), (16, 32, 3)]
        body = nn.Sequential(
            *(nn.Sequential(nn.Conv2d(a, b, k, 2, k // 2), nn.BatchNorm2d(b), nn.ReLU()) for a, b, k in blocks),
            nn.Flatten(),
        )
        network = nn.Sequential(body, nn.Dropout(0.5), nn.Linear(body(x[:2]).shape[1], int(y.max()) + 1))
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
        for step in range(steps):
            rows = np.random.default_rng(step).choice(train, 64)
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            losses.append(float(nn.functional.cross_entropy(network.eval()(x[test]), y[test])))
    return _label_entropy(labels) - float(np.mean(losses))


def pca_cca(x: np.ndarray, y: np.ndarray) -> float:
    """InfoNCE of a Gaussian critic on principal components, in three folds. Validation rows tune it."""
    sides, bounds = [_vectors(x), _vectors(y)], []
    for rest, test in KFold(3, shuffle=True, random_state=0).split(x):
        validation, train = np.split(np.random.default_rng(0).permutation(rest), [len(rest) // 8])
        counts = [min(128, np.linalg.matrix_rank(side[train[:512]] - side[train[:512]].mean(0))) for side in sides]
        fits = [PCA(count, whiten=True, random_state=0) for count in counts]
        a, b = (fit.fit(side[train]).transform(side) for fit, side in zip(fits, sides, strict=True))
        tried = [(width, scale) for width in (8, 16, 32, 64, 128) for scale in (0.5, 0.75, 1.0)]
        width, scale = max(tried, key=lambda own: _infonce(a[:, : own[0]], b[:, : own[0]], train, validation, own[1]))
        bounds.append(_infonce(a[:, :width], b[:, :width], train, test, scale))
    return float(np.mean(bounds))


def _infonce(a: np.ndarray, b: np.ndarray, train: np.ndarray, rows: np.ndarray, scale: float) -> float:
    left, rho, right = np.linalg.svd(a[train].T @ b[train] / len(train), full_matrices=False)
    rho, u, v = rho.clip(max=0.999), a[rows] @ left, b[rows] @ right.T
    log_density = -(((v[None] ** 2) @ (rho**2 / (1 - rho**2))) / 2) + (u * rho / (1 - rho**2)) @ v.T
    return float(np.mean(scale * log_density.diagonal() - logsumexp(scale * log_density, 1)) + np.log(len(rows)))
