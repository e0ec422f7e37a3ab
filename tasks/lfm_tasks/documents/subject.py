"""What a field asks for, as far as its name, type and description tell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .glossary import concepts_in

Kind = Literal["number", "integer", "date", "date-time", "time", "text"]


@dataclass(frozen=True, slots=True)
class Subject:
    name: str  # In words, such as "unit price".
    kind: Kind
    description: str = ""
    may_be_absent: bool = False
    accepts: Callable[[Any], bool] = lambda value: True  # Whether a JSON value fits the field's schema.

    @property
    def concepts(self) -> tuple[str, ...]:
        return concepts_in(self.name)

    @property
    def described_concepts(self) -> tuple[str, ...]:
        return concepts_in(self.description)
