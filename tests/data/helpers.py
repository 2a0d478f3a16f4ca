from pathlib import Path

import numpy as np
import openpyxl
import yaml
from pydantic import TypeAdapter

from mine.data.build import build_pairs
from mine.data.load import load_inputs, make_pairs
from mine.data.settings import DataSettings

CONFIGS = Path(__file__).parents[2] / "configs" / "data"
ADAPTER = TypeAdapter(DataSettings)
YAML = {path.stem: yaml.safe_load(path.read_text()) for path in CONFIGS.glob("*.yaml")}


def load_pairs(settings, seed, progress):
    return build_pairs(load_inputs(settings, seed), settings, progress)


def data_settings(group="task", **keys):
    values = YAML["_common"] | YAML[group] | {k: str(v) if isinstance(v, Path) else v for k, v in keys.items()}
    del values["defaults"]
    return ADAPTER.validate_python(values)


def pairs_of(x, y, given=None, groups=None, **keys):
    return make_pairs(x, y, given, groups, data_settings(**keys))


def load(path=None, **keys):
    return load_pairs(data_settings("file", path=path, **keys), seed=0, progress=False)


def notices(pairs):
    return {notice.code: notice.message for notice in pairs.notices}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def save_workbook(frame, path):
    """pandas would write a duration as a plain number of days."""
    book = openpyxl.Workbook()
    for row in [list(frame.columns), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]:
        book.active.append(row)
    book.save(path)
