"""A critic that is solved in closed form on each batch, so that no encoder can outrun it.

Kernel ridge regression predicts one side from the other. With K and L the two sides' centred kernel matrices (B, B),

    H = K (K + λI)⁻¹,    dependence = (⟨H, L⟩ - B / (B - 1) · Σᵢ Hᵢᵢ Lᵢᵢ) / ‖L‖

For two classes, ⟨H, L⟩ / ‖L‖ is the share of the label's variance that the regression explains. The second term
takes out what each row explains of itself, so that the mean is 0 under independence. It has no unit.
"""

import torch
from torch import Tensor

RIDGE = 0.1  # λ, beside kernel values of about 1. On Fashion-MNIST both 1 and 0.01 left more of a nuisance
TINY = 1e-12


def dependence(x: Tensor, y: Tensor, mask: Tensor | None = None) -> Tensor:
    """How well x predicts y, in the rows where `mask` holds. Each is finite vectors (B, D) or integer labels (B,)."""
    with torch.autocast(x.device.type, enabled=False):
        dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
        keep = torch.ones(len(x), dtype=dtype, device=x.device) if mask is None else mask.to(dtype)
        rows = keep.sum().clamp(min=2)
        shares = keep / rows
        kernel, target = (_centred(_kernel(side, keep, shares), keep, shares) for side in (x, y))
        identity = _identity(kernel)
        hat = identity - RIDGE * torch.linalg.inv_ex(kernel + RIDGE * identity).inverse  # inv would wait for a GPU
        explained = (hat * target).sum() - (hat.diagonal() * target.diagonal()).sum() * rows / (rows - 1)
        return explained / (target.square().sum() + 1e-6).sqrt()  # a constant side leaves only rounding errors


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
