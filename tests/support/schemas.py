"""Seeded random JSON Schemas, with many keywords that a token mask cannot enforce."""

KEYS = ["a", "b", "name", "<image>", "é"]
FORMATS = ["date", "date-time", "time", "email", "uuid", "uri", "ipv4", "duration", "colour"]
PATTERNS = [r"^\d{3}-[A-Z]+$", r"\.json$", r"^[^@ ]+@[a-z]+$", r"^(red|green)+$", r"^\w{2,4}$"]


def random_schema(chance, depth=0):
    makers = [_string, _number, _enum] + ([_array, _array, _object, _object, _union] if depth < 3 else [])
    return chance.choice(makers)(chance, depth + 1)


def _some(chance, share, **keywords):
    return {name: value for name, value in keywords.items() if chance.random() < share}


def _string(chance, depth):
    shortest = chance.randint(0, 4)
    options = [
        {"format": chance.choice(FORMATS)},
        {"pattern": chance.choice(PATTERNS)},
        _some(chance, 0.6, minLength=shortest, maxLength=shortest + chance.randint(0, 6)),
        {"not": {"const": ""}},
    ]
    return {"type": "string"} | chance.choice(options)


def _number(chance, depth):
    low = chance.choice([0, -5, 1, 100, 0.5])
    lower, upper = chance.choice(["minimum", "exclusiveMinimum"]), chance.choice(["maximum", "exclusiveMaximum"])
    bounds = _some(chance, 0.6, **{lower: low, upper: low + chance.choice([0.5, 3, 1000, 1e308])})
    step = _some(chance, 0.2, multipleOf=chance.choice([0.25, 0.5, 2]))
    return {"type": chance.choice(["number", "integer"])} | bounds | step


def _enum(chance, depth):
    values = chance.sample(["cat", "cats", "dog", "<|im_end|>", 1, 10, 2.5, None, True, [1], {"a": 1}], 4)
    return chance.choice([{"enum": values}, {"type": "boolean"}, {"enum": values, "not": {"const": values[0]}}])


def _array(chance, depth):
    fewest = chance.randint(0, 3)
    bounds = _some(chance, 0.5, minItems=fewest, maxItems=fewest + chance.randint(0, 3), uniqueItems=True)
    return {"type": "array", "items": random_schema(chance, depth)} | bounds


def _object(chance, depth):
    keys = chance.sample(KEYS, chance.randint(2, 3))
    first, second = keys[:2]
    rules = [
        {},
        {"dependentRequired": {first: [second]}},
        {"oneOf": [{"required": [first]}, {"required": [second]}]},
        {"if": {"required": [first]}, "then": {"required": [second]}},
        {"not": {"required": [first, second]}},
        {"minProperties": 1, "maxProperties": 2},
        {"additionalProperties": {"type": "boolean"}},
    ]
    properties = {key: random_schema(chance, depth) for key in keys}
    return {"type": "object", "properties": properties, "required": keys[2:]} | chance.choice(rules)


def _union(chance, depth):
    return {chance.choice(["anyOf", "oneOf"]): [random_schema(chance, depth) for _ in range(2)]}
