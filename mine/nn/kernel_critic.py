"""A critic that is solved in closed form on each batch, so that no encoder can outrun it.

A linear regression of y on x leaves residuals R, and gives the MI of Gaussians, in nats:

    ½ log det YᵀY - ½ log det RᵀR

On a batch that is too high by about a constant, so its gradient is right, however large the MI.

Kernel ridge regression then predicts R from x, to find what is not linear. Labels, whose MI is bounded, get
this step alone. With K and L the two sides' centred kernel matrices (B, B),

    H = K (K + λI)⁻¹,    dependence = (⟨H, L⟩ - B / (B - 1) · Σᵢ Hᵢᵢ Lᵢᵢ) / ‖L‖

For two classes, ⟨H, L⟩ / ‖L‖ is the share of the label's variance that the regression explains. The second term
takes out what each row explains of itself, so that the mean is 0 under independence.
A small share s is s / 2 nats, but the kernel's shrinkage about halves its gradient, so it is counted in full.
"""

import torch
from torch import Tensor

from mine.nn.row_mask import shuffled

RIDGE = 0.1  # λ, beside kernel values of about 1. On Fashion-MNIST both 1 and 0.01 left more of a nuisance
JITTER = 1e-5  # beside columns of length 1. It keeps fp32 finite, and caps a direction at 5.8 nats
ROWS_A_COLUMN = 3
PASSES = 4  # of ridge regression, which then fits strong directions in full and still ignores the faintest
TINY = 1e-12


def information(x: Tensor, y: Tensor, mask: Tensor | None, seed: Tensor) -> Tensor:
    """I(x; y) in nats, up to a constant, from inputs as for `dependence`.

    Of a side with more columns than the rows can fit, the linear part takes a sample, drawn by `seed`.
    """
    if x.dim() == 1 or y.dim() == 1:
        share, directions = _regression(x, y, mask)
        return share * directions
    with torch.autocast(x.device.type, enabled=False):
        keep = _weights(x, y, mask)
        x, y = x.to(keep.dtype), y.to(keep.dtype)
        inputs, targets = _sampled(_unit_columns(x, keep), keep, seed), _unit_columns(y, keep)
        scatter, residuals = _scatter(inputs), targets
        ridge = scatter.diagonal().sum().detach() / keep.sum().clamp(min=1)  # columns over rows
        inverse = torch.linalg.inv_ex(scatter + ridge * _identity(scatter)).inverse
        for _ in range(PASSES):
            residuals = residuals - inputs @ (inverse @ (inputs.T @ residuals))
        total, left = (_scatter(_sampled(side, keep, seed)).slogdet()[1] for side in (targets, residuals))
        return (total - left) / 2 + dependence(x, residuals, mask)


def dependence(x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
    """How well x predicts y, in the rows where `mask` holds. Each is finite vectors (B, D) or integer labels (B,)."""
    share, directions = _regression(x, y, mask)
    return share * directions.sqrt()


def _regression(x: Tensor, y: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean share that x explains of y's directions, and their effective number (tr L)² / ‖L‖²."""
    with torch.autocast(x.device.type, enabled=False):
        keep = _weights(x, y, mask)
        rows = keep.sum().clamp(min=2)
        shares = keep / rows
        kernel, target = (_centred(_kernel(side, keep, shares), keep, shares) for side in (x, y))
        identity = _identity(kernel)
        hat = identity - RIDGE * torch.linalg.inv_ex(kernel + RIDGE * identity).inverse  # inv would wait for a GPU
        explained = (hat * target).sum() - (hat.diagonal() * target.diagonal()).sum() * rows / (rows - 1)
        size = target.square().sum() + 1e-6  # a constant side leaves only rounding errors
        trace = target.diagonal().sum().clamp(min=1e-3)
        return explained / trace, trace.square() / size


def _weights(x: Tensor, y: Tensor, mask: Tensor | None) -> Tensor:
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    return torch.ones(len(x), dtype=dtype, device=x.device) if mask is None else mask.to(dtype)


def _unit_columns(values: Tensor, keep: Tensor) -> Tensor:
    values = values - values[:1]  # so that a constant column is exactly 0
    centred = (values - keep @ values / keep.sum().clamp(min=1)) * keep[:, None]
    return centred * (centred.square().sum(0) + TINY).rsqrt()


def _sampled(values: Tensor, keep: Tensor, seed: Tensor) -> Tensor:
    columns = shuffled(values.shape[1], seed)[: max(len(values) // ROWS_A_COLUMN, 1)]
    fits = torch.arange(1, len(columns) + 1, device=keep.device) * ROWS_A_COLUMN <= keep.sum()
    return values[:, columns] * fits


def _scatter(values: Tensor) -> Tensor:
    products = values.T @ values
    return products + JITTER * _identity(products)


def _kernel(values: Tensor, keep: Tensor, shares: Tensor) -> Tensor:
    """Labels are alike or not. Vectors get a linear plus a Gaussian kernel, after whitening."""
    if values.dim() == 1:
        return (values[:, None] == values).to(keep.dtype)
    values = values.to(keep.dtype)
    values = values - values[:1]  # so that a constant side is exactly 0
    products = _whitened_products((values - shares @ values) * keep[:, None], shares)
    products = products / (shares @ products.diagonal() + TINY)
    lengths = products.diagonal()
    return products + torch.exp(products - (lengths[:, None] + lengths) / 2)


def _whitened_products(centred: Tensor, shares: Tensor) -> Tensor:
    """Z (ZᵀZ + I)⁻¹ Zᵀ, for rows of mean square length 1.

    Shrinking Z hides nothing from this. Directions with under 1/B of the variance, which B rows cannot resolve, are
    not blown up.
    """
    z = centred * (shares @ centred.square().sum(1) + TINY).rsqrt()
    if z.shape[1] < len(z):
        scatter = z.T @ z
        return z @ torch.linalg.inv_ex(scatter + _identity(scatter)).inverse @ z.T
    gram = z @ z.T
    return gram @ torch.linalg.inv_ex(gram + _identity(gram)).inverse


def _centred(kernel: Tensor, keep: Tensor, shares: Tensor) -> Tensor:
    means = kernel @ shares
    return (kernel - means[:, None] - means + means @ shares) * (keep[:, None] * keep)


def _identity(like: Tensor) -> Tensor:
    return torch.eye(len(like), dtype=like.dtype, device=like.device)
