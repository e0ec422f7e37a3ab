"""What a field asks for, as far as its name, type and description tell."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .glossary import OWN_WORD, concepts_in, is_general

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
        """The concepts of the description's first clause. What follows often says what the field is not."""
        return concepts_in(re.split(r"(?i)[;(]|[.,] |\b(?:not|never|rather|unless|if|as|such)\b", self.description)[0])

    @property
    def wanted(self) -> tuple[str, ...]:
        """The concepts to look for in labels. The description counts only if the glossary makes little of the name."""
        is_vague = all(is_general(concept) or concept.startswith(OWN_WORD) for concept in self.concepts)
        return tuple(dict.fromkeys((*self.concepts, *(self.described_concepts if is_vague else ()))))
