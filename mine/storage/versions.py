"""Brings a stored record up to today's version of its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from mine.errors import InputError

Plain = dict[str, Any]


class Stored(BaseModel):
    """To change a subclass's fields is to change a format: add a migration, and a fixture in tests/formats."""

    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True)
class Format:
    migrations: Sequence[Callable[[Plain], Plain]] = ()  # from version 1 to 2, from 2 to 3, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def check(self, version: int, source: object, fix: str = "Upgrade mine-mi.") -> None:
        if version > self.version:
            raise InputError(f"{source} is in format {version}, from a later release. {fix}")

    def migrate(self, record: Plain, version: int, source: object) -> Plain:
        self.check(version, source)
        for migration in self.migrations[version - 1 :]:
            record = migration(record)
        return record
