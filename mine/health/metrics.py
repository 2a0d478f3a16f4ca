"""Gradient norms by module, under names that any logger accepts."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

MOST_CURVES = 24


def norm_metrics(norms: Mapping[str, float | None]) -> dict[str, float]:
    """`grad_norm/total` and `grad_norm/<module>`, from the norm of each named parameter's gradient."""
    squares: dict[str, float] = defaultdict(float)
    for key, norm in zip(_keys(tuple(norms)), norms.values(), strict=True):
        if norm is not None:
            squares[key] += norm * norm
    if squares:
        squares["grad_norm/total"] = sum(squares.values())
    return {key: math.sqrt(value) for key, value in squares.items()}


@lru_cache(maxsize=8)
def _keys(names: tuple[str, ...]) -> list[str]:
    """The module of each parameter, cut to the greatest depth at which the curves are still few."""
    paths = [name.split(".")[:-1] or [name] for name in names]
    depth = max(map(len, paths), default=1)
    while depth > 1 and len({tuple(path[:depth]) for path in paths}) > MOST_CURVES:
        depth -= 1
    return ["grad_norm/" + re.sub(r"[^A-Za-z0-9_.-]", "_", ".".join(path[:depth])) for path in paths]
