"""Lists, schemas, task files and labels give the same result however they were saved, or an error that says why."""

import json
import re

import pytest

from lfm_tasks import RequestError, TaskWarning
from lfm_tasks.evaluation.labels import read_cases
from lfm_tasks.presets import Classify, Receipt
from llm_lfm.plugin.templates import inline_task, load_task
from support import record

LABELS = ["cat", "golden retriever", "café"]
TOTAL = record(total={"type": "number"})


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved(name, text, encoding="utf-8", newline="\n"):
        (tmp_path / name).write_text(text, encoding, newline=newline)
        return tmp_path / name

    return saved


def labels(text):
    return load_task("tags", {"labels": str(text)}).labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\n\ngolden retriever \ncafé"),
        ("a.txt", "cat, golden retriever, café\n"),
        ("a.txt", '"cat", "golden retriever", "café"\n'),
        ("a.txt", "cat,\ngolden retriever,\ncafé\n"),
        ("a.txt", "Label\tNotes\ncat\ta pet\ngolden retriever\t\ncafé\ta place, or a drink\n"),
        ("a.txt", '["cat", "golden retriever", "café"]'),
        ("no-suffix", "cat\ngolden retriever\ncafé\n"),
        ("a.csv", "cat;golden retriever;café\n"),
        ("a.csv", "id,Label,notes\n1,cat,a pet\n2,golden retriever,\n3,café,x\n"),
        ("a.csv", ",label\n0,cat\n1,golden retriever\n2,café\n"),
        ("a.csv", "label,name\n0,cat\n1,golden retriever\n2,café\n"),
        ("a.csv", "0,cat\n1,golden retriever\n2,café\n"),
        ("a.csv", "sep=;\nMeine Liste;\n;\nTier;Notiz\ncat;a, b\ngolden retriever;c, d\ncafé;e, f\n"),
        ("a.csv", "Details,,Values\nlabel,notes,count\ncat,,1\ngolden retriever,,1\ncafé,,1\nTotal,,3\n"),
        ("a.tsv", "cat\tgolden retriever\tcafé\n"),
        ("a.json", '{"labels": ["cat", "golden retriever", "café"], "version": 2}'),
        ("a.json", '[{"id": 1, "name": "cat"}, {"id": 2, "name": "golden retriever"}, {"id": 3, "name": "café"}]'),
        ("a.json", '{"0": "cat", "1": "golden retriever", "2": "café"}'),
        ("a.json", 'Here you are:\n```json\n["cat", "golden retriever", "café"]\n```\n'),
        ("a.jsonl", '{"label": "cat"}\n{"label": "golden retriever"}\n{"label": "café"}\n'),
        ("a.yaml", "# Pets\nlabels:\n  - cat\n  - golden retriever\n  - café\n"),
        ("a.md", "| label | notes |\n|---|---|\n| cat | a, b |\n| golden retriever | |\n| café | c |\n"),
        ("a.md", "1. cat\n2. golden retriever\n3. café\n"),
    ],
)
def test_a_list_is_the_same_however_it_was_saved(saved, name, text):
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")):
        assert labels(saved(name, text, encoding, newline)) == LABELS


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("top", ["label\n", "Labels:\n", "# Pets\n", "Holiday 2024\n\n", "Holiday 2024\nCategory\n"])
@pytest.mark.parametrize("between", ["\n", ","])
def test_a_heading_above_one_column_or_row_is_left_out_with_a_warning(saved, name, top, between):
    if (top, between) == ("Holiday 2024\n\n", ","):
        top = "My labels\n\n"
    with pytest.warns(TaskWarning, match=f"{name}: .* was read as a heading"):
        assert labels(saved(name, top + between.join(LABELS))) == LABELS


@pytest.mark.filterwarnings("error")
def test_a_users_labels_stay_as_they_are(saved):
    assert labels("node.js,AC/DC, n/a") == ["node.js", "AC/DC", "n/a"]
    assert labels("n/a,node.js") == labels('["n/a", "node.js"]') == labels("[n/a, node.js]") == ["n/a", "node.js"]
    assert labels("[blank],cat") == ["[blank]", "cat"]
    assert labels(saved("a.yaml", "- no\n- 007\n- 1.50\n- null\n")) == ["no", "007", "1.50", "null"]
    for single in ("AC/DC", "n/a", "24/7", "St.Louis"):
        assert labels(single) == [single]
    assert labels(saved("a.csv", "name,address,phone")) == ["name", "address", "phone"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "lines",
    [
        ["bottle", "label", "price tag"],
        ["Smith, John", "Doe, Jane"],
        ['12" vinyl', "7", '"Heroes" LP'],
        ["price tags", "shelves", "carts"],
        ["Shipping labels", "Invoices", "Receipts"],
        ["street sign", "price tag", "label", "poster"],
        ["name", "address", "phone"],
        ["golden retriever", "", "cat", "dog"],
        ["Animals|cat", "Animals|dog", "Places|beach"],
        ["Animals", "\tcat", "\t\tkitten", "Places", "\tbeach"],
    ],
)
def test_each_line_of_a_plain_list_is_a_label(saved, lines):
    assert labels(saved("a.txt", "\n".join(lines))) == [line.strip() for line in lines if line]


def test_the_headings_of_a_lists_sections_are_left_out(saved):
    with pytest.warns(TaskWarning, match="'# Pets' and '## Places'"):
        assert labels(saved("a.md", "# Pets\n- cat\n- golden retriever\n\n## Places\n- café\n")) == LABELS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *[(name, None, "no such file") for name in ("lables.txt", "dir/tags", "a.cvs", "my tags, new.csv", "C:\\tags")],
        (".", None, "It is a folder"),
        ("a.txt", " \n", "is empty"),
        ("a.json", "[]", "is empty"),
        ("a.csv", "label,notes\n", "is empty"),
        ("a.csv", "name\n", "is empty"),
        ("a.json", '["cat",\n "dog"', "Line 2 is not valid JSON"),
        ("a.json", '{"a": ["cat"], "b": ["dog"]}', "no plain list"),
        ("a.yaml", "- cat\nb: [", "Line 2 is not valid YAML"),
        ("a.csv", "cat,a pet\ndog,a friend\n", "Line 1 has several columns"),
        ("a.csv", 'cat\n"dog\nbird\n', "Line 2 opens a quote"),
        ("a.xlsx", "PK\3\4\0\0", "not a text file"),
    ],
)
def test_a_list_that_cannot_be_read_names_its_file_and_the_cause(saved, name, text, cause):
    if text is not None:
        saved(name, text)
    with pytest.raises(RequestError, match=f"{re.escape(name)}: .*{cause}"):
        labels(name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(TOTAL, indent="\t")),
        ("a.json", f"Here it is:\n```json\n{json.dumps(TOTAL)}\n```\nAnything else?"),
        ("a.txt", f"Receipt schema\n\n{json.dumps(TOTAL, indent=1)}"),
        ("a.json", json.dumps({"type": "json_schema", "json_schema": {"name": "a", "schema": TOTAL}})),
        ("a.yml", "type: object\nproperties:\n  total: {type: number}\nrequired: [total]\n"),
        ("a.md", "```yaml\ntype: object\nproperties:\n  total: {type: number}\nrequired: [total]\n```"),
        ("a.txt", "# Receipts\nfields\ntotal float,\n"),
    ],
)
def test_a_schema_is_the_same_however_it_was_saved(saved, name, text):
    for encoding, newline in (("utf-8", "\n"), ("utf-16", "\r\n")):
        assert inline_task("", str(saved(name, text, encoding, newline))).schema.schema == TOTAL


def test_a_schemas_text_stays_as_it_is(saved):
    saved("a.yaml", "enum: [no, 2024-01-02, 007, 7, true]")
    assert inline_task("", "a.yaml").schema.schema == {"enum": ["no", "2024-01-02", "007", 7, True]}
    for text, names in {
        "date/time str": ["date/time"],
        "a.b, c/d": ["a.b", "c/d"],
        "name: as in a.json": ["name"],
        "weight[kg] float": ["weight[kg]"],
        "total\tfloat\ndate": ["total", "date"],
        '{"required": ["a"]}': ["a"],
    }.items():
        assert inline_task("", text).schema.schema["required"] == names


def test_a_yaml_keyword_that_takes_no_text_is_read_as_llm_reads_it(saved):
    text = "prompt: a\nschema_object: {uniqueItems: yes, maxItems: 1_000, items: {enum: [yes, 1_000]}}"
    schema = {"uniqueItems": True, "maxItems": 1000, "items": {"enum": ["yes", "1_000"]}}
    assert load_task(str(saved("a.yaml", text)), {}).schema == schema


def test_a_code_block_inside_a_plain_prompt_is_part_of_it(saved):
    prompt = load_task(str(saved("a.txt", "Answer like this\n```\ntwo cats\n```\n")), {}).prompt
    assert prompt == "Answer like this ``` two cats ```"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        *[(name, None, "no such file") for name in ("missing.yaml", "dir/schema", "my schema.json", "a.py:Bill")],
        (".", None, "It is a folder"),
        ("a.json", "", "is empty"),
        ("a.json", '{\n"type": "object",\n}', "Line 3 is not valid JSON"),
        ("a.json", '{"total": 4.9}', "not a JSON Schema"),
        ("a.yaml", "total: float", "not a JSON Schema"),
        ("a.json", '{"type": "text"}', "malformed at #/type"),
        ("a.csv", "field,type\ntotal,float\n", "neither a JSON Schema nor a list of fields"),
    ],
)
def test_a_schema_that_cannot_be_read_names_its_file_and_the_cause(saved, name, text, cause):
    if text is not None:
        saved(name, text)
    with pytest.raises(RequestError, match=f"{re.escape(name)}: .*{cause}"):
        inline_task("", name)


def test_a_template_is_the_same_however_it_was_saved(saved):
    text = f"prompt: Read the café's bill.\nschema_object: {json.dumps(TOTAL)}\n"
    as_json = json.dumps({"prompt": "Read the café's bill.", "schema_object": TOTAL}, indent="\t")
    for form in ((text, "utf-16", "\r\n"), (text, "cp1252", "\r"), (f"```yaml\n{text}```",), (as_json,)):
        task = load_task(str(saved("a.yaml", *form)), {})
        assert (task.prompt, task.schema) == ("Read the café's bill.", TOTAL)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("gone.yaml", None, "no such file"),
        ("a.yaml", "", "is empty"),
        ("a.yaml", "# Nothing yet\n", "has no prompt"),
        ("a.yaml", "- a\n- b\n", "has no prompt"),
        ("a.yaml", "prompt: a\n  b: c", "Line 2 is not valid YAML"),
        ("a.yaml", "promt: a", "Did you mean prompt?"),
        ("a.yaml", "prompt: [a]", "prompt must be a string; got ['a']."),
        ("a.yaml", "prompt: a\noptions: {detail: medium}", "detail must be one of auto, low, high"),
        ("a.yaml", "prompt: a\nschema_object: {type: text}", "malformed at #/type"),
        ("a.py:A", "", "is empty"),
        ("a.py:A", "\n\n1 / 0", "Line 3: ZeroDivisionError"),
        ("a.py:A", "import sys\nsys.exit(0)", "Line 2: SystemExit"),
        ("a.py:A", "import pydantic\nclass A(pydantic.BaseModel):\n a: int\nA(a='x')", "a must be a whole number"),
        ("a.py:A", "class A:\n @property\n def prompt(self): return {}['x']", "Line 3: KeyError"),
    ],
)
def test_a_task_file_that_cannot_be_loaded_names_itself_and_the_cause(saved, name, text, cause):
    file = name.partition(":")[0]
    if text is not None:
        saved(file, text)
    with pytest.raises(RequestError, match=f"{file}.*{re.escape(cause)}"):
        load_task(name, {})


BILLS = [
    {"company": "007", "date": "2024-03-04", "total": 1234.5},
    {"company": "Müller, Sohn", "date": "2024-12-25", "total": None},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'file,company,date,total\na.jpg,007,2024-03-04,1234.50\nb.jpg,"Müller, Sohn",2024-12-25,\n'),
        (
            "a.csv",
            'File name,Company,Date,Total\na.jpg,007,3/4/24,"$1,234.50"\nb.jpg,"Müller, Sohn",12/25/24\nTotal,,,9',
        ),
        (
            "a.csv",
            "sep=;\nMai;;;\n\nBeleg;company;date;total\na.jpg;007;04.03.24;1.234,50 €\nb.jpg;Müller, Sohn;25.12.24;",
        ),
        ("a.txt", "company\tdate\ttotal\tfile\n007\t04/03/2024\t1234,5\ta.jpg\nMüller, Sohn\t25/12/2024\t\tb.jpg\n"),
        (
            "a.json",
            json.dumps([{"file": f"{name}.jpg", **bill} for name, bill in zip("ab", BILLS, strict=True)], indent=1),
        ),
        (
            "a.yaml",
            "- {file: a.jpg, company: 007, date: 2024-03-04, total: 1234.5}\n"
            "- file: b.jpg\n  company: Müller, Sohn\n  date: 2024-12-25\n  total:\n",
        ),
    ],
)
def test_evaluation_labels_are_the_same_however_they_were_saved(saved, name, text):
    files = [saved("a.jpg", ""), saved("b.jpg", "")]
    cases = read_cases(saved(name, text, "cp1252", "\r\n"), Receipt().schema)
    assert [(case.path, case.labels) for case in cases] == list(zip(files, BILLS, strict=True))


def test_a_column_of_raw_files_needs_no_known_heading(saved):
    photo = saved("a.NEF", "")
    assert [case.path for case in read_cases(saved("a.csv", "shot,label\na.NEF,cat"))] == [photo]


def test_a_column_gets_the_type_of_the_field_that_it_is_paired_with(saved):
    saved("a.jpg", "")
    [case] = read_cases(saved("a.csv", "file;Betrag;Notiz\na.jpg;4,90;4,90"), Receipt().schema, {"total": "Betrag"})
    assert case.labels == {"Betrag": 4.9, "Notiz": "4,90"}
    [case] = read_cases(saved("a.csv", 'file,Label\na.jpg,"cat, Dog"'), Classify(["cat", "dog"], True).schema)
    assert case.labels == {"label": ["cat", "dog"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,total\n", "lists no pictures"),
        ("a.jpg,4.90\n", 'no header with a column "file"'),
        ("file,total\na.jpg,much\n", "Line 2, column total: 'much' is not a number"),
        ("file,total\na.jpg,4,90\n", "Line 2 has more cells than the header"),
        ("file,total,Total\na.jpg,1,2\n", "two columns for total"),
        ("file,total\n\nb.jpg,1\n", "Line 3 names b.jpg"),
    ],
)
def test_a_wrong_table_of_labels_names_its_line(saved, text, cause):
    saved("a.jpg", "")
    with pytest.raises(RequestError, match=f"a.csv: .*{cause}"):
        read_cases(saved("a.csv", text), Receipt().schema)
