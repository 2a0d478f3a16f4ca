import json

import numpy as np

import mine

BRIEF = ["preset=fast", "training.max_steps=10"]  # enough for the closed-form start, and for the plumbing


def fast(x, y, *overrides, **arguments):
    return mine.estimate(x, y, overrides=["preset=fast", *overrides], **arguments)


def brief(x, y, *overrides, **arguments):
    return mine.estimate(x, y, overrides=[*BRIEF, *overrides], **arguments)


def gaussian(dim, rho, rows, seed=0):
    return mine.tasks.gaussian(dim, rho).sample(rows, seed)


def skewed(rows, seed=0):
    """A normal plus exponential noise, whose edge only the critic's correction can draw. The truth is 1.666 nats."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return x, x + rng.exponential(0.3, rows)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def codes(result):
    return {warning.code for warning in result.warnings}


def as_unfinished_with_unused_key(folder):
    """As an earlier release left it, with critic.features=7."""
    for path in folder.rglob("job.json"):
        job = json.loads(path.read_text())
        job["config"]["critic"]["features"] = 7  # of no use to a density model
        path.write_text(json.dumps(job | {"format_version": 1, "finished": False}))
