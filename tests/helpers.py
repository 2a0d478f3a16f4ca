import numpy as np

import mine

BRIEF = ["preset=fast", "training.max_steps=10"]  # enough for the closed-form start, and for the plumbing


def fast(x, y, *overrides, **arguments):
    return mine.estimate(x, y, overrides=["preset=fast", *overrides], **arguments)


def brief(x, y, *overrides, **arguments):
    return mine.estimate(x, y, overrides=[*BRIEF, *overrides], **arguments)


def gaussian(dim, rho, rows, seed=0):
    return mine.tasks.gaussian(dim, rho).sample(rows, seed)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def codes(result):
    return {warning.code for warning in result.warnings}
