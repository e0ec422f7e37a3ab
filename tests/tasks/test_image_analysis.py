"""The rules are those that findit-studio/llmtask states in src/image_analysis.rs and src/task.rs."""

import json
import random

import pytest

from lfm_tasks import FieldEnd, ParseError, RequestError, run
from lfm_tasks.presets import Analysis, ImageAnalysis
from support import noise

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
GOOD = {"description": "A ferry leaves.", "tags": ["ferry"]}
FULL = {
    "scene": "harbour",
    "description": "A ferry leaves.",
    "subjects": ["gull"],
    "objects": ["rope"],
    "actions": ["sailing"],
    "emotion": ["hopeful"],
    "shot_type": "aerial",
    "lighting": ["dusk"],
    "tags": ["ferry"],
    "categories": ["travel"],
}
LISTS = [name for name, value in FULL.items() if isinstance(value, list)]
EXTENSIONS = [name for name in FULL if name not in GOOD]
EVERYTHING = ImageAnalysis("all")
AT_THE_CAP = ["A ferry leaves.", "A view of St.", "Is it late?", "A ferry lea", "港を出る船。", "A ferry \ufffd"]


def refusal(raw, task=None, ends=None):
    """Return the error's kind, and the fields that it names."""
    with pytest.raises(ParseError) as caught:
        (task or ImageAnalysis()).parse_ended(raw, ends or {})
    assert caught.value.raw == raw
    words = str(caught.value).replace(",", " ").split()
    return caught.value.kind, [word for word in words if word in (*FULL, "mood")]


def with_member(members, name, value):
    """`value` is JSON text, so that it can be what Python would not write."""
    return json.dumps(members | {name: "@"}).replace('"@"', value)


def ended(text, end):
    task = ImageAnalysis(max_description_characters=len(text))
    analysis = task.parse_ended(json.dumps(GOOD | {"description": text}), {"description": end} if end else {})
    return analysis.description, analysis.description_end


def test_it_asks_for_a_description_and_tags_and_any_extensions_in_a_fixed_order():
    schema = ImageAnalysis().schema
    assert list(schema["properties"]) == schema["required"] == ["description", "tags"]
    assert schema["additionalProperties"] is False
    assert (schema["properties"]["description"]["maxLength"], schema["properties"]["tags"]["maxItems"]) == (120, 8)
    assert ImageAnalysis(max_description_characters=33).field_caps == {"description": 33}
    assert EVERYTHING.schema["required"] == ImageAnalysis(EXTENSIONS[::-1] * 2).schema["required"] == list(FULL)
    assert ImageAnalysis().parse(json.dumps(GOOD)) == Analysis(description="A ferry leaves.", tags=("ferry",))


@pytest.mark.parametrize("name", ["Scene", "shot-type", " scene", "tags", "description", "mood", ""])
def test_an_extension_must_be_named_exactly(name):
    with pytest.raises(RequestError, match=f"{name!r}.*{', '.join(EXTENSIONS)}"):
        ImageAnalysis([name])


@pytest.mark.parametrize("name", EXTENSIONS)
def test_an_extension_is_required_when_it_is_on_and_refused_when_it_is_off(name):
    raw, task = json.dumps(GOOD | {name: FULL[name]}), ImageAnalysis([name])
    assert getattr(task.parse(raw), name) == (tuple(FULL[name]) if name in LISTS else FULL[name])
    assert refusal(raw) == ("UnknownFields", [name])
    assert refusal(json.dumps(GOOD), task) == ("MissingFields", [name])


def test_only_a_bare_json_text_is_read():
    raw = json.dumps(GOOD)
    assert ImageAnalysis().parse(f"\r\n\t {raw} \n").tags == ("ferry",)
    wrapped = [f"```json\n{raw}\n```", f"Sure: {raw}", raw * 2, f"\xa0{raw}", f"{raw}\u2028", f"\ufeff{raw}"]
    numbers = [with_member(GOOD, "tags", text) for text in ("NaN", "Infinity", "-Infinity", "007", "+3", "3.")]
    for text in ("", "A ferry.", raw[:20], raw[:-1], '{"tags": 1, "tags": 2', *wrapped, *numbers):
        assert refusal(text)[0] == "Json", text


def test_half_a_surrogate_pair_is_not_json_wherever_it_is():
    for half in (r'"\ud83d"', r'"x\ude00"', r'"\ude00\ud83d"'):
        places = [f"[{half}]", f"{{{half}: 1}}", f'{{"mood": {{"a": {half}, "a": 1}}, "mood": 2}}']
        for raw in (*places, with_member(GOOD, "description", half), with_member(GOOD, "tags", f"[{half}]")):
            assert refusal(raw)[0] == "Json", raw
    assert ImageAnalysis().parse(with_member(GOOD, "tags", r'["\ud83d\udea2", "\\ud83d"]')).tags == ("🚢", r"\ud83d")


@pytest.mark.parametrize("raw", ["null", "true", "1e999", '"ferry"', "[]", json.dumps([GOOD]), '[["tags", []]]'])
def test_a_value_that_is_not_an_object_lacks_every_field(raw):
    assert refusal(raw) == ("MissingFields", list(GOOD))
    assert refusal(raw, EVERYTHING) == ("MissingFields", list(FULL))


def test_a_repeated_key_is_named_before_an_unknown_one_and_that_before_a_missing_one():
    assert refusal('{"mood": 1, "tags": null, "tags": ["a"], "mood": 2}') == ("DuplicateField", ["tags"])
    assert refusal(r'{"mood": 1, "m\u006fod": 1}') == ("DuplicateField", ["mood"])
    assert refusal('{"scene": "a", "mood": {"x": 1, "x": 2}}') == ("UnknownFields", ["mood", "scene"])
    assert refusal('{"tags": null, "description": 4}') == ("MissingFields", ["description", "tags"])


@pytest.mark.parametrize("name", FULL)
def test_a_value_of_another_type_is_refused_by_name_and_never_converted(name):
    wrong = ["null", "false", "7", "-1e999", "8" * 5000, "{}", '{"a": "b"}', "[" * 200 + "]" * 200]
    if name in LISTS:
        wrong += ['"a, b"', '""', *(f'["a", {item}]' for item in wrong), json.dumps([*"abcdefghij", 1])]
    else:
        wrong += ['["a"]', "[]"]
    for value in wrong:
        assert refusal(with_member(FULL, name, value), EVERYTHING) == ("MissingFields", [name]), value[:40]


def test_a_description_is_counted_in_characters_before_trimming_and_is_never_shortened():
    task = ImageAnalysis(max_description_characters=4)
    assert task.parse(json.dumps(GOOD | {"description": "🚢ñ港!"})).description == "🚢ñ港!"
    for text in ("ferry", "ship "):
        assert refusal(json.dumps(GOOD | {"description": text}), task) == ("MissingFields", ["description"])


@pytest.mark.parametrize("name", LISTS)
def test_labels_lose_blanks_and_repeats_but_keep_their_case_commas_and_length(name):
    written = [" quay ", "", "Quay", "quay", "\u3000", "salt, rope", "n" * 500]
    assert getattr(EVERYTHING.parse(json.dumps(FULL | {name: written})), name) == ("quay", "Quay", *written[-2:])
    assert getattr(EVERYTHING.parse(json.dumps(FULL | {name: list("abcdefghij")})), name) == tuple("abcdefgh")


def test_too_many_tags_are_trimmed_before_repeats_are_removed():
    raw = json.dumps(GOOD | {"tags": ["sea", "sea", "sky", "pier"]})
    assert ImageAnalysis(max_tags=3).parse(raw).tags == ("sea", "sky")


@pytest.mark.parametrize(
    ("given", "is_usable"),
    [
        ([], False),
        (["description"], False),
        (["tags"], False),
        (["scene", "emotion", "shot_type", "lighting", "categories", "tags"], False),
        (["description", "tags"], True),
        (["subjects"], True),
        (["objects"], True),
        (["actions"], True),
    ],
)
def test_an_answer_needs_something_to_search_by_unless_empty_ones_are_accepted(given, is_usable):
    raw = json.dumps({name: FULL[name] if name in given else [" "] if name in LISTS else " " for name in FULL})
    lenient = ImageAnalysis("all", accept_empty=True).parse(raw)
    assert [name for name in FULL if getattr(lenient, name)] == [name for name in FULL if name in given]
    if is_usable:
        assert EVERYTHING.parse(raw) == lenient
    else:
        assert refusal(raw, EVERYTHING)[0] == "NoUsableFields"


@pytest.mark.parametrize("text", AT_THE_CAP)
def test_how_a_description_ended_comes_from_the_engine_and_never_from_its_text(text):
    assert ended(text, None) == (text, "unknown")
    assert ended(text, FieldEnd(text, "model")) == (text, "whole")
    assert ended(text, FieldEnd(text, "model", cut=text[-1])) == (text, "whole")
    assert ended(text, FieldEnd(text, "cap")) == (text, "ragged")


@pytest.mark.parametrize("closed_by", ["cap", "model"])
def test_an_ending_that_was_reported_for_another_text_or_field_says_nothing(closed_by):
    for text in ("A barge!", "A ferry!!", " A ferry!"):
        assert ended(text, FieldEnd("A ferry!", closed_by, cut="!")) == (text.strip(), "unknown")
    ends = {"scene": FieldEnd(GOOD["description"], closed_by)}
    assert ImageAnalysis().parse_ended(json.dumps(GOOD), ends).description_end == "unknown"


def test_an_ending_under_another_cap_is_refused_even_if_the_answer_is_also_empty():
    ends = {"description": FieldEnd(GOOD["description"], "cap")}
    for tags in (["ferry"], []):
        assert refusal(json.dumps(GOOD | {"tags": tags}), ends=ends)[0] == "DescriptionCapMismatch"


@pytest.mark.parametrize(
    ("text", "cut", "kept"),
    [
        ("A quay \ufffd\ufffd", "\ufffd", "A quay \ufffd"),
        (" A quay \ufffd", "\ufffd", "A quay"),
        ("A quay", "ferry", "A quay"),
        (" A quay", "A quay", "A quay"),
    ],
)
def test_a_token_that_the_cap_split_is_removed_once_if_other_text_remains(text, cut, kept):
    assert ended(text, FieldEnd(text, "cap", cut)) == (kept, "ragged")


def test_parsing_a_description_again_never_shortens_it_further():
    chance, shortened = random.Random(0), 0
    for _ in range(300):
        text, cut = ("".join(chance.choices("a 港\ufffd", k=chance.randrange(4))) for _ in range(2))
        end = FieldEnd(text := f"{text}a{chance.choice([cut, cut * 2, ''])}", "cap", cut)
        task = ImageAnalysis(max_description_characters=len(text))
        once = task.parse_ended(json.dumps(GOOD | {"description": text}), {"description": end})
        twice = task.parse_ended(json.dumps(GOOD | {"description": once.description}), {"description": end})
        assert twice.description == once.description
        assert twice.description_end == ("ragged" if once.description == text else "unknown")
        shortened += once.description != text.strip()
    assert shortened > 50


@pytest.mark.parametrize("strategy", ["whole", "fields"])
def test_a_run_reports_that_the_cap_ended_the_description(engine, strategy):
    analysis = run(
        ImageAnalysis(max_description_characters=12), engine, noise(), noise(seed=1), strategy=strategy
    ).value
    assert analysis.description_end == "ragged" and 0 < len(analysis.tags) <= 8
