import torch


def gaussian_pairs(rows, dim=1, rho=0.9, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    x, noise = torch.randn(2, rows, dim, generator=generator, dtype=dtype)
    return x, rho * x + (1 - rho**2) ** 0.5 * noise


def value_and_gradient(function, scores, *arguments):
    scores = scores.detach().clone().requires_grad_()
    value = function(scores, *arguments)
    value.sum().backward()
    return value.detach(), scores.grad


def gradients(module):
    return torch.cat([weight.grad.flatten() for weight in module.parameters()])


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])
