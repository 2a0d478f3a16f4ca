"""A saved critic as an MLflow model: a frame in, and each row's pointwise mutual information out.

The model's folder has `MLmodel`, the critic's file and `columns.json`. Stored models name this module, so it stays.
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import mine
from mine.reporting.names import array_of
from mine.storage.critic import FILE_NAME

MODEL_FOLDER, COLUMNS_FILE = "model", "columns.json"
Columns = dict[str, dict[str, str]]  # for x and y: a column's name in the frame -> its name for the critic


def frame_columns(schemas: Sequence[Mapping[str, Any]], read_from: Mapping[str, Sequence[str]]) -> Columns:
    """An array's column stands beside its elements', since a frame may hold either. A shared name gets its side."""
    names = {}
    for side, schema in zip("xy", schemas, strict=True):
        inputs = schema.get("input_names") or read_from.get(side, [side])
        names[side] = list(dict.fromkeys([*map(array_of, inputs), *inputs]))
    shared = set(names["x"]) & set(names["y"])
    return {side: {f"{side}.{name}" if name in shared else name: name for name in names[side]} for side in names}


def write_model(folder: Path, critic: Path, columns: Columns, run_id: str) -> None:
    from mlflow.models import Model, ModelSignature
    from mlflow.pyfunc import add_to_model
    from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec

    names = [name for side in columns.values() for name in side]
    either = {each for name in names if array_of(name) != name for each in (name, array_of(name))}
    # MLflow's `double` refuses a column of int64, and its `string` a class such as 3. The critic checks the values.
    inputs = Schema([ColSpec(AnyType(), name, required=name not in either) for name in names])
    signature = ModelSignature(inputs, Schema([TensorSpec(np.dtype("float64"), (-1,))]))
    model = Model(artifact_path=MODEL_FOLDER, run_id=run_id, signature=signature)
    add_to_model(model, loader_module=__name__)
    model.save(folder / "MLmodel")
    (folder / COLUMNS_FILE).write_text(json.dumps(columns))
    shutil.copyfile(critic, folder / FILE_NAME)


@dataclass(frozen=True)
class PointwiseModel:
    critic: Any
    columns: Columns

    def predict(self, frame: Any, params: Any = None) -> np.ndarray:
        """(rows,), in nats."""
        x, y = ({key: frame[name] for name, key in self.columns[side].items() if name in frame} for side in "xy")
        return self.critic.score(x, y)


def _load_pyfunc(folder: str) -> PointwiseModel:
    """MLflow calls this by name."""
    return PointwiseModel(mine.load_critic(folder), json.loads(Path(folder, COLUMNS_FILE).read_bytes()))
