"""Which parameters a library's model made, as opposed to the user."""

import inspect
import re
import sys
from functools import cache
from pathlib import Path

from torch import nn

_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "mine")  # their classes hold the user's layers
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def library_model(model: nn.Module, name: str) -> nn.Module | None:
    """The outermost module from an installed package that made the parameter `name`, if one did.

    A layer that the user adds to such a module, or in a subclass of it, is not in the package's code.
    """
    found, module = None, model
    for key in name.split("."):
        kind: type = type(module)
        sources = _library_sources(kind)
        if sources and (isinstance(module, _CONTAINERS) or any(_assigns(source, key) for source in sources)):
            found = module if found is None else found
        elif sources or _package(kind) != "torch":
            found = None
        module = getattr(module, key)
    return found


def _assigns(source: str, key: str) -> bool:
    stem = re.escape(key.rstrip("0123456789"))  # a numbered name is often formatted
    by_name = rf"(add_module|register_parameter|setattr)\(\s*(self, )?f?[\"']{stem}"
    return bool(re.search(rf"self\.{re.escape(key)}\s*[:=,]|{by_name}", source))


@cache
def _library_sources(kind: type) -> tuple[str, ...]:
    sources = []
    for base in kind.__mro__:
        folders = Path(getattr(sys.modules.get(base.__module__), "__file__", None) or "").parts
        if _package(base) not in _FRAMEWORKS and {"site-packages", "dist-packages"} & set(folders):
            try:
                sources.append(inspect.getsource(base))
            except (OSError, TypeError):  # compiled, or made at run time
                continue
    return tuple(sources)


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
