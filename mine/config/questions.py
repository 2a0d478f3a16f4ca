"""The `question` group of the config."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from mine.data.settings import Frozen, Name, Names


class Single(Frozen):
    kind: Literal["single"]


class Screen(Frozen):
    kind: Literal["screen"]
    sets: Annotated[dict[Name, Names], Field(min_length=1)] | None


class Lags(Frozen):
    kind: Literal["lags"]
    first: int
    last: int
    step: PositiveInt

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.first > self.last:
            raise ValueError(f"question.first ({self.first}) must not exceed question.last ({self.last})")
        return self


QuestionSettings = Annotated[Single | Screen | Lags, Field(discriminator="kind")]
