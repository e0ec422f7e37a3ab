"""Task files as a user writes them. The code of these classes is part of their job hashes."""

import pydantic

from lfm_tasks import JsonTask, Regex


class CountThings:
    schema = Regex("[0-9]{1,2}")

    def __init__(self, thing: str, most: int = 99):
        self.thing, self.most = thing, most
        self.prompt = f"How many {thing} are there?"

    def parse(self, raw):
        return min(int(raw), self.most)


class Invoice(pydantic.BaseModel):
    """Read this invoice."""

    paid: bool
    pages: int = pydantic.Field(ge=1, le=9, description="how many pages it has")


class EveryMember:
    name, version, system, needs_pictures = "every-member", 3, "You read labels.", True
    prompt = "Read the label."
    schema = {"type": "object", "properties": {"word": {"type": "string", "maxLength": 4}}, "required": ["word"]}
    options = {"detail": "low", "max_tokens": 60}
    field_caps = {"word": 4}

    def for_engine(self, engine):
        self.prompt = "Read the label, with scores." if hasattr(engine, "score") else "Read the label."
        return self

    def parse(self, raw):
        return JsonTask("", self.schema).parse(raw)

    def parse_ended(self, raw, ends):
        return self.parse(raw) | {"closed_by": ends["word"].closed_by}
