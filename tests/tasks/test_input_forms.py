"""What reaches each LFM model, against the examples in Liquid4All/docs and on the 450M's model card."""

import json
import random
import re
import shutil
from contextlib import suppress
from dataclasses import replace

import jsonschema
import llm
import pytest
import yaml

import llm_lfm
from langchain_lfm import ChatLFM
from lfm_tasks import Choice, JsonSchema, JsonTask, Message, ParseError, Request, RequestError, TextTask, classify, run
from lfm_tasks.answer import answer, answer_partials, answer_stream
from lfm_tasks.answer.extraction import with_field_list
from lfm_tasks.input_forms import INPUT_FORMS
from lfm_tasks.presets import Detect, Ocr, Receipt, Tags
from lfm_tasks.schema.reduce import shapes_of
from llm_lfm import roster
from llm_lfm.engine.families.lfm2_vl import Lfm2Vl
from llm_lfm.engine.prompt.builder import PromptBuilder
from support import ask, internals, noise, picture, record
from support.documents import pdf_of_rows
from support.released import llm_command

# lfm/models/lfm25-vl-450m-extract.mdx
WOOD_FIELDS = """wood_color: The overall coloration of the wood surface
wood_texture: The tactile quality of the wood surface, select from smooth, rough, or grainy
wood_pattern: The pattern types visible on the wood surface"""
EXTRACTION = """Extract the following from the image:

{}

Respond with only a JSON object. Do not include any text outside the JSON."""
# The model card of LiquidAI/LFM2.5-VL-450M.
DETECTION_450M = (
    'Detect all instances of: statue. Response must be a JSON array: [{"label": ..., "bbox": [x1, y1, x2, y2]}, ...]. '
    "Coordinates are normalized to [0,1]."
)
# lfm/key-concepts/vision-capabilities.mdx
DETECTION_3B = """When asked for bounding boxes for objects, return a valid JSON array.
Each array item must be an object with:
- image_id: the 0-based index of the image
- bbox_2d: [xmin, ymin, xmax, ymax] normalized integer coordinates in [0, 1000]
- label: a concise label you choose for the predicted object or region

Return one item per visible matching object or region. Return [] if none are visible."""
DETECTION_LFM3 = """When asked for bounding boxes for objects, return a valid JSON array.
Each array item must be an object with:
- bbox_2d: [xmin, ymin, xmax, ymax] normalized integer coordinates in [0, 1000]
- label: a concise label you choose for the predicted object or region

Return one item per visible matching object or region. Return [] if none are visible."""
CATS = "the two cats and the two remote controls"
CAPTION_BOTH = "Caption Media-1 and Media-2 separately. Keep each caption to one sentence."

WORD = {"type": "string", "maxLength": 3}
WOOD = record(
    wood_color=WORD | {"description": "The overall coloration of the wood surface"},
    wood_texture={"enum": ["smooth", "rough", "grainy"], "description": "The tactile quality of the wood surface"},
    wood_pattern=WORD | {"description": "The pattern types visible on the wood surface"},
)


def chat(user, system=None):
    opening = f"<|im_start|>system\n{system}<|im_end|>\n" if system else ""
    return f"<|startoftext|>{opening}<|im_start|>user\n{user}<|im_end|>\n<|im_start|>assistant\n"


def extraction(fields, user=""):
    return chat("<image>" + user, EXTRACTION.format(fields))


@pytest.fixture
def prompts(engine, monkeypatch):
    """Every prompt's tokens, decoded, with each picture's tokens as one <image>."""
    seen, build, tokenizer = [], PromptBuilder.build, internals(engine).processor.tokenizer

    def recording(self, request):
        prompt = build(self, request)
        text = b"".join(map(tokenizer.display, prompt.tokens.tolist())).decode()
        seen.append(re.sub(r"<\|image_start\|>.*?<\|image_end\|>", "<image>", text))
        return prompt

    monkeypatch.setattr(PromptBuilder, "build", recording)
    return seen


@pytest.fixture
def with_forms(tiny_folder):
    return lambda forms: llm_lfm.load(roster.ModelSpec("tiny", str(tiny_folder), input_forms=forms))


@pytest.fixture
def extract(with_forms):
    return with_forms("lfm2.5-vl-extract")


def test_every_interface_sends_the_extraction_form(tiny_folder, tmp_path, prompts):
    llm_command("lfm", "add", "lfm-vl-extract", str(tiny_folder))
    noise().save(path := tmp_path / "wood.png")
    engine, attachment = llm_lfm.load("lfm-vl-extract"), llm.Attachment(path=str(path))
    block = {"type": "image", "mime_type": "image/png", "base64": attachment.base64_content()}
    structured = ChatLFM(model="lfm-vl-extract").with_structured_output(WOOD | {"title": "Wood"})
    values = [
        run(JsonTask("", WOOD), engine, path).value,
        json.loads(llm_command("-m", "lfm-vl-extract", "-a", str(path), "--schema", json.dumps(WOOD))),
        structured.invoke([("user", [block])]),
        json.loads(answer_partials(engine, ask(picture(), schema=WOOD)).result.text),
    ]
    assert prompts == [extraction(WOOD_FIELDS)] * 4
    assert values[0] == values[1] == values[2] == values[3]


def test_the_users_own_words_stay_beside_the_extraction_form(extract, prompts):
    run(JsonTask("It is oak.", WOOD | {"description": "A plank."}), extract, noise(), system="Answer in German.")
    form = EXTRACTION.format(f"# A plank.\n{WOOD_FIELDS}")
    assert prompts == [chat("<image>It is oak.", f"Answer in German.\n\n{form}")]


def test_the_extraction_form_is_not_used_without_a_picture_or_when_turned_off(extract, with_forms, engine, prompts):
    run(JsonTask("Oak.", WOOD), extract)
    run(JsonTask("Look.", WOOD), extract, noise(), strategy="plain")
    for other in (with_forms("plain"), engine):
        run(JsonTask("Look.", WOOD), other, noise())
    assert prompts[1] == chat("<image>Look.") and prompts[2] == prompts[3]
    assert all("Answer in JSON" in text and "Extract the" not in text for text in (prompts[0], prompts[2]))


def listed_fields(schema):
    request = with_field_list(ask(picture()), shapes_of(JsonSchema(schema)), INPUT_FORMS["lfm2.5-vl-extract"])
    return request.messages[0].text.split("\n\n")[1]


def test_fields_that_liquid_does_not_document_are_listed_with_all_that_the_schema_says():
    line = record(name={"type": "string"}, unitPrice={"type": ["number", "null"]})
    schema = record(
        shop=record(city={"enum": ["Paris", "Washington, D.C."]}) | {"description": "Who sold it"},
        lines={"type": "array", "items": line},
        stars={"type": "integer", "minimum": 1, "maximum": 5, "description": "Its rating."},
        tags={"type": "array", "items": {"enum": ["a", "b"]}},
        note={"type": "string", "description": "word\n\n" * 200},
        parent={"anyOf": [{"$ref": "#"}, {"type": "null"}], "description": "An earlier bill"},
    )
    assert listed_fields(schema).splitlines()[:8] == [
        "shop: # Who sold it",
        '  city: The city, select from "Paris" or "Washington, D.C."',
        "lines:",
        "  - name: The name",
        "    unitPrice: The unit price (a number or null)",
        "stars: Its rating (a whole number from 1 up to 5)",
        "tags: The tags (a list), select from a or b",
        "note:" + " word" * 200,
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_list_of_fields_is_yaml_in_the_shape_of_the_answer(seed):
    chance = random.Random(seed)

    def draw(depth):
        if depth == 3 or (depth and chance.random() < 0.4):
            return {"type": "string", "description": (text := f"Value {chance.random()}")}, text
        keys = chance.sample(["a", "b c", "d: e", "f\ng", "é", "#h", "- i"], chance.randint(1, 3))
        drawn = {key: draw(depth + 1) for key in keys}
        schema = record(**{key: member for key, (member, _) in drawn.items()})
        shape = {key: shape for key, (_, shape) in drawn.items()}
        return ({"type": "array", "items": schema}, [shape]) if depth and chance.random() < 0.5 else (schema, shape)

    schema, shape = draw(0)
    assert yaml.safe_load(listed_fields(schema)) == shape


def test_a_label_is_scored_as_a_whole_object_in_the_extraction_form(extract, prompts):
    labels = ["cat", "dog", "sea bird"]
    outcome = classify(extract, noise(), labels=labels)
    fields = "category: The category, select from cat, dog, or sea bird"
    assert prompts == [extraction(fields)]
    asked = Request([Message("system", [EXTRACTION.format(fields)]), Message("user", [picture()])], detail="low")
    scores = extract.score(asked, [f'{{"category": "{text}"}}' for text in labels])
    assert list(outcome.probabilities) == [text for _, text in sorted(zip(scores, labels, strict=True), reverse=True)]
    assert outcome.value == next(iter(outcome.probabilities))
    assert sum(outcome.probabilities.values()) == pytest.approx(1)


def test_built_in_tasks_send_the_picture_alone(extract, prompts):
    classify(extract, noise(), labels=["cat", "dog"], multiple=True)
    run(Tags(["red", "blue"]), extract, noise())
    classify(extract, noise(), labels=["cat", "dog"], prompt="Which pet?")
    assert prompts == [
        extraction("categories: The categories (a list), select from cat or dog"),
        extraction("tags: keywords for the main things in it (a list), select from red or blue"),
        extraction("category: The category, select from cat or dog", "Which pet?"),
    ]


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "seed": 1}])
def test_a_list_or_a_single_value_is_asked_for_as_one_field(extract, engine, prompts, options):
    pets = {"type": "array", "items": {"$ref": "#/$defs/pet"}, "minItems": 1, "maxItems": 2}
    pets["$defs"] = {"pet": record(name=WORD)}
    outcome = run(JsonTask("List the pets.", pets), extract, noise(), **options)
    jsonschema.validate(outcome.value, pets)
    assert run(TextTask("Which pet?", Choice(["cat", "dog"])), extract, noise(), **options).value in ("cat", "dog")
    assert prompts == [
        extraction("answer:\n  - name: The name", "List the pets."),
        extraction("answer: The answer, select from cat or dog", "Which pet?"),
    ]
    unwrapped = run(JsonTask("List the pets.", pets | {"maxItems": 1}), engine, noise())
    assert unwrapped.probabilities and set(unwrapped.probabilities) <= set(outcome.probabilities)


def test_a_document_keeps_its_evidence_and_the_model_is_asked_only_in_its_form(extract, prompts):
    pdf = pdf_of_rows(["Corner Bakery", "Date|15/03/2024"], ["Total|4.90"])
    outcome = run(Receipt(), extract, pdf, detail="low")
    assert (str(outcome.value.total), outcome.evidence["total"].page) == ("4.90", 2)
    assert sorted(prompts) == [extraction("company: The company\ndate: The date"), extraction("total: The total")]
    prompts.clear()
    schema = record(total={"type": "number"}, mood={"enum": ["calm", "busy"]})
    outcome = run(JsonTask("", schema), extract, pdf_of_rows(["Total|4.90"]), strategy="grounded", detail="low")
    assert outcome.value["total"] == 4.9 and list(outcome.evidence) == ["total"]
    assert prompts == [
        extraction("total: The total"),
        extraction("total: The total (a number)\nmood: The mood, select from calm or busy"),
    ]


@pytest.mark.parametrize(
    ("forms", "task", "expected", "keys"),
    [
        (None, Detect(["statue"], 1), chat(f"<image>{DETECTION_450M}"), ["label", "bbox"]),
        (None, Detect([CATS], 1, "permille"), DETECTION_3B, ["image_id", "bbox_2d", "label"]),
        ("lfm3-vl", Detect([CATS], 1, "permille"), DETECTION_LFM3, ["bbox_2d", "label"]),
    ],
)
def test_boxes_are_asked_for_as_documented(with_forms, prompts, forms, task, expected, keys):
    if task.dialect:
        expected = chat(f"<image>Provide bounding boxes for {CATS}.", expected)
    engine = with_forms(forms)
    assert list(task.for_engine(engine).schema["items"]["properties"]) == keys
    with suppress(ParseError):  # Random weights may put a box in a picture that does not exist.
        run(task, engine, noise(), max_retries=0)
    assert prompts == [expected]


def test_an_extraction_model_does_not_make_up_boxes(extract):
    with pytest.raises(RequestError, match="not trained to locate"):
        run(Detect(), extract, noise())


@pytest.mark.filterwarnings("ignore:The answer reached max_tokens")
def test_a_tasks_trained_question_keeps_what_the_user_added(tiny, tmp_path, prompts):
    noise().save(path := tmp_path / "a.png")
    arguments = ["-m", tiny, "-a", str(path), "-o", "max_tokens", "4"]
    llm_command("-t", "lfm:ocr", "-p", "language", "German", "Skip the heading.", *arguments)
    boxes = ["-p", "dialect", "permille", "-p", "labels", "cat", "-o", "on_length", "close"]
    llm_command("-t", "lfm:detect", *boxes, "-s", "Be strict.", *arguments)
    assert prompts == [
        chat("<image>Transcribe the visible text in reading order. The text is in German.\nSkip the heading."),
        chat("<image>Provide bounding boxes for cat.", f"Be strict.\n\n{DETECTION_3B}"),
    ]


def test_plain_forms_keep_our_own_wording(with_forms, engine, prompts):
    for model in (engine, with_forms("plain")):
        run(Ocr(), model, noise(), max_tokens=1)
    run(Detect(["cat"], 1), with_forms("plain"), noise())
    answer(with_forms("plain"), ask(picture(), picture(), "Compare.", max_tokens=1))
    assert prompts == [
        chat("<image>Transcribe the visible text in reading order."),
        chat("<image>What does the text say? Give only the text."),
        chat("<image>" + Detect(["cat"]).prompt),
        chat("<image><image>Compare."),
    ]


def test_several_pictures_are_labelled_once_under_every_strategy(engine, prompts):
    both, labelled = [picture(), picture(seed=1)], "Media-1\n<image>\nMedia-2\n<image>\n"
    answer(engine, ask(*both, CAPTION_BOTH, max_tokens=1))
    assert answer_stream(engine, ask(*both, CAPTION_BOTH, max_tokens=1)).result
    assert prompts == [chat(labelled + CAPTION_BOTH)] * 2
    for strategy in ("whole", "fields"):
        prompts.clear()
        answer(engine, ask(*both, "Compare.", schema=record(same={"type": "boolean"}), strategy=strategy))
        assert prompts and all(f"user\n{labelled}Compare.\n" in text for text in prompts)


def test_labels_are_numbered_through_a_conversation_and_never_replace_the_users(engine, prompts):
    one, brief = picture(), ask("Hi", max_tokens=1)
    turns = [Message("user", [one, "Hi"]), Message("assistant", ["Hello"]), Message("user", ["Look:", one, one, "So?"])]
    answer(engine, replace(brief, messages=turns))
    assert "user\n<image>Hi" in prompts[0] and "user\nLook:\nMedia-2\n<image>\nMedia-3\n<image>\nSo?" in prompts[0]
    answer(engine, ask("Before:", one, "After:", one, max_tokens=1))
    answer(engine, ask(one, one, "So?", max_tokens=1, strategy="plain"))
    engine.generate(ask(one, one, "So?", max_tokens=1))
    assert prompts[1:] == [chat("Before:<image>After:<image>"), chat("<image><image>So?"), chat("<image><image>So?")]


def test_grounded_labels_only_the_pages_that_it_shows(engine, prompts):
    pdf = pdf_of_rows(["Corner Bakery"], ["Terms"], ["Total|4.90"])
    schema = record(total={"type": "number"}, is_paid={"type": "boolean"})
    run(JsonTask("Read.", schema), engine, pdf, strategy="grounded", detail="low")
    assert any("user\nMedia-1\n<image>\nMedia-2\n<image>\nRead." in text for text in prompts)
    assert all(text.count("Media-") == (2 if text.count("<image>") == 2 else 0) for text in prompts)


def test_the_extract_models_settings_follow_it_to_other_names_and_exports(tiny_folder, tmp_path):
    llm_command("lfm", "add", "lfm-vl-extract", str(tiny_folder))
    llm_command("lfm", "add", "copy", "lfm-vl-extract")
    llm_command("lfm", "export", "copy", str(tmp_path / "export"))
    llm_command("lfm", "add", "shipped", str(shutil.move(tmp_path / "export", tmp_path / "moved")))
    llm_command("lfm", "add", "tuned", str(tiny_folder), "--input-forms", "lfm2.5-vl-extract")
    llm_command("lfm", "add", "off", "shipped", "--set", "input_forms", "plain")
    engines = {name: llm_lfm.load(name) for name in ("lfm-vl-extract", "copy", "shipped", "tuned", "off")}
    assert [one.traits.input_forms for one in engines.values()] == ["lfm2.5-vl-extract"] * 4 + ["plain"]
    greedy = engines["tuned"].generate(ask("Hi", max_tokens=12, temperature=0, repetition_penalty=1)).text
    assert {engines[name].generate(ask("Hi", max_tokens=12)).text for name in ("copy", "shipped")} == {greedy}
    assert engines["off"].fingerprint != engines["shipped"].fingerprint


def test_the_3b_is_known_by_its_config(tiny_folder):
    config = json.loads((tiny_folder / "config.json").read_text())
    config["text_config"]["vocab_size"] = 128_000
    family = Lfm2Vl(config, {})
    assert family.free_text_sampling.given() == {"temperature": 0.2, "top_k": 50}
    assert (family.input_forms, family.boxes) == ("lfm2.5-vl", "permille")
    assert Lfm2Vl(config | {"projector_use_layernorm": True}, {}).input_forms == "plain"
