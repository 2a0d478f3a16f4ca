"""The options of an estimator are the fields of its dataclass. Each has a key in the config."""

from dataclasses import Field, dataclass, field, fields, replace
from functools import cache
from typing import Annotated, Any, Self, get_type_hints

import pydantic
from pydantic import ConfigDict, PositiveInt, TypeAdapter, ValidationError

from mine.config.settings import Positive
from mine.errors import InputError
from mine.estimators.base import Estimator


def option(default: Any, key: str) -> Any:
    """A field that the config sets by this `key`. Any other field's key is estimator.NAME."""
    return field(default=default, metadata={"key": key})


def key_of(option: Field[Any]) -> str:
    return option.metadata.get("key", f"estimator.{option.name}")


@dataclass(frozen=True, kw_only=True)
class NetworkEstimator(Estimator):
    """One that trains a network. It checks its options against their annotations."""

    batch_size: Annotated[int, pydantic.Field(ge=2, le=16_384)] = option(192, "training.batch_size")
    learning_rate: Positive = option(1e-2, "training.learning_rate")
    max_steps: PositiveInt = option(1600, "training.max_steps")
    patience: PositiveInt = option(160, "training.patience")
    validate_every: PositiveInt = option(40, "training.validate_every")
    average_weights: bool = option(True, "training.average_weights")

    def shortened(self, share: float) -> Self:
        return replace(self, max_steps=max(1, round(share * self.max_steps)))

    def __post_init__(self) -> None:
        for item in fields(self):
            if (value := getattr(self, item.name)) is not item.default:
                object.__setattr__(self, item.name, checked(type(self), item, value))


def checked(kind: type, option: Field[Any], value: Any) -> Any:
    """The value as the option's annotation has it."""
    try:
        return _adapter(kind, option.name).validate_python(value)
    except ValidationError as error:
        problems = ", or ".join(dict.fromkeys(problem["msg"] for problem in error.errors()))
        raise InputError(
            f"{kind.__name__}'s {option.name} ({key_of(option)}) cannot be {value!r}: {problems}."
        ) from None


@cache
def _adapter(kind: type, name: str) -> TypeAdapter[Any]:
    annotation = get_type_hints(kind, include_extras=True)[name]
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
