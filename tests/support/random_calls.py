"""Random tools with arguments that fit them, and a check that a model is free to write a given call."""

import re

from . import ask, record
from .scripted import run_writer, shown

PIECES = [
    "Paris", "It's", 'say "x"', " ", ", ", ")", "]", "}", "=", "\n", "\t", "\\", "\\n", "C:\\dir", "日🙂", "\x01",
    "\xa0",
]  # fmt: skip
FORMATS = {
    "date": "2024-02-29", "time": "23:59:01+01:00", "date-time": "2024-03-04T05:06:07Z", "duration": "P1Y2DT3H",
    "email": "o'neil@example.org", "hostname": "a-b.example.org", "ipv4": "10.0.255.1", "ipv6": "fe80::1:2",
    "uri": "https://example.org/a?b=c", "uuid": "123e4567-e89b-12d3-a456-426614174000",
}  # fmt: skip
PATTERNS = {"^[A-Z][a-z']+$": "O'neil", r"\d{2}/\d": "on 12/3.", r"^a|^\p{L}\n$": "é\n", r"^(?!x)(\w)\1$": "aa"}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def random_value(chance, depth, is_ambiguous):
    """A schema and a value that fits it. `is_ambiguous` rules out strings that the format cannot tell apart."""
    kind = chance.randrange(12 if depth < 3 else 8)
    text = "".join(chance.choices(PIECES, k=chance.randrange(4)))
    text = "plain" if depth == 1 and is_ambiguous(text) else text
    if kind == 0:
        return STRING, text
    if kind == 1:
        return STRING | {"minLength": len(text), "maxLength": len(text) + chance.randrange(2)}, text
    if kind == 2:
        keyword, samples = chance.choice([("format", FORMATS), ("pattern", PATTERNS)])
        name = chance.choice(list(samples))
        return STRING | {keyword: name}, samples[name]
    if kind == 3:
        return {"enum": (values := [text, "other", 7, None, ["a", True], {"k": "v", "j": None}])}, chance.choice(values)
    if kind == 4:
        return {"type": ["boolean", "null"]}, chance.choice([True, False, None])
    if kind == 5:
        return {"type": "integer", "minimum": -50}, chance.randrange(-50, 10**6)
    if kind == 6:
        return {"type": "number"}, chance.choice([0.5, -12.25, 1e-07, 3e20, 4])
    if kind == 7:
        return chance.choice([{}, {"type": ["string", "null", "integer"]}]), chance.choice([text, None, 12])
    if kind == 8:
        return random_object(chance, depth + 1, is_ambiguous)
    schemas, values = zip(*(random_value(chance, depth + 1, is_ambiguous) for _ in range(2)), strict=True)
    if kind == 9:
        return {"type": "array", "prefixItems": list(schemas), "items": False}, list(values[: chance.randrange(3)])
    if kind == 10:
        count = chance.randrange(3)
        return {"type": "array", "items": schemas[0], "minItems": count, "maxItems": 2}, [values[0]] * count
    return {"type": "object", "additionalProperties": schemas[0]}, {text: values[0]}


def random_object(chance, depth, is_ambiguous):
    keys = chance.sample(["a", "ab", "from", "two words", "città", "x-y"], chance.randrange(1, 5))
    members = {key: random_value(chance, depth, is_ambiguous) for key in keys}
    given = chance.sample(keys, chance.randrange(len(keys) + 1))
    schema = record(**{key: schema for key, (schema, _) in members.items()}) | {"required": given[::2]}
    return schema, {key: members[key][1] for key in given}


def marked(text):
    return re.sub(r"<\|tool_call_start\|>|</?tool_call>|</?think>", r"⟦\g<0>⟧", text)


def follows(engine, tools, text):
    """Check that nothing stops a model that wants to write `text`, and return its calls."""
    request = ask("Go.", tools=tools, temperature=0, repetition_penalty=1, max_tokens=4000)
    writer, _ = run_writer(engine, request, text)
    assert shown(engine, writer.tokens).decode() == text and not writer.backtracks
    return writer.result().tool_calls
