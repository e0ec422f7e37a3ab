import json

import pytest
from click.testing import CliRunner
from llm.cli import cli

from lfm_tasks import RequestError, classify
from lfm_tasks.evaluation.labels import matches, read_cases
from lfm_tasks.evaluation.metrics import Accuracy
from llm_lfm import roster
from llm_lfm.plugin.templates import load_task
from support import noise
from support.cli import llm

OWN_TASKS = """
from lfm_tasks import Regex

class Doubled:
    '''Twice a number.'''
    prompt = "How many, in $USD?"

    def __init__(self, digit: int = 4):
        self.schema = Regex(str(digit))

    def parse(self, raw):
        return {"twice": 2 * int(raw)}
"""


@pytest.fixture
def photo(tmp_path):
    noise().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_built_in_task_is_a_template_with_parameters(tiny, photo, engine):
    out, _ = llm("-t", "lfm:classify", "-p", "labels", "cat,dog,red", "-m", tiny, "-a", photo)
    assert out == classify(engine, photo, labels=["cat", "dog", "red"]).value + "\n"
    assert "-p labels VALUE" in llm("-t", "lfm:classify", "-m", tiny, code=1)[1]
    assert "Did you mean labels" in llm("-t", "lfm:classify", "-p", "label", "a", "-m", tiny, code=1)[1]


@pytest.mark.slow
def test_a_users_task_is_found_in_a_file_and_by_entry_point(tiny, photo, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TASKS)
    assert (
        llm("-t", f"lfm:{tmp_path}/mine.py:Doubled", "-p", "digit", "7", "-m", tiny, "-a", photo)[0]
        == '{"twice": 14}\n'
    )
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[llm_lfm.tasks]\ndoubled = mine:Doubled\nasked = lfm_tasks:TextTask\n")
    env = {"PYTHONPATH": str(tmp_path)}
    assert llm("-t", "lfm:doubled", "-m", tiny, env=env)[0] == '{"twice": 8}\n'
    listed = llm("lfm", "tasks", env=env)[0]
    assert "doubled: Twice a number.\n    digit=4" in listed and "prompt (required)" in listed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lfm:caption"], "needs a picture"),
        (["lfm:classify", "-p", "labels", "cat"], "at least two labels"),
        (["lfm:classify", "-p", "labels", "cat", "-p", "labels", "dog"], "given twice"),
        (["lfm:caption", "--schema", "x int"], "its own schema"),
        (["lfm:classify", "-p", "labels", "a,b", "-p", "threshold", "0.9", "-o", "temperature", "1"], "scored labels"),
    ],
)
@pytest.mark.slow
def test_what_a_template_cannot_honour_is_an_error(tiny, arguments, message):
    assert message in llm("-m", tiny, "-t", *arguments, code=1)[1]


def test_an_llm_template_is_a_task(user_folder):
    (user_folder / "templates").mkdir(parents=True)
    template = {
        "prompt": "Find the $thing.",
        "system": "Be brief.",
        "schema_object": {"type": "object"},
        "options": {"seed": 3},
    }
    (user_folder / "templates/finder.yaml").write_text(json.dumps(template))
    task = load_task("finder", {"thing": "cat"})
    assert (task.prompt, task.system, task.options, task.parse("{}")) == ("Find the cat.", "Be brief.", {"seed": 3}, {})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("captoin", "one of: image-analysis, caption"),
        ("mine.py:Other", "It defines: Doubled"),
        ("broken.py:A", "SyntaxError"),
        ("gone.py:A", "No such file"),
    ],
)
def test_a_task_that_cannot_be_loaded_says_why(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_TASKS)
    (tmp_path / "broken.py").write_text("class")
    with pytest.raises(RequestError, match=message):
        load_task(name, {})


@pytest.fixture
def labelled(tmp_path, engine):
    """A label file for six pictures: the model agrees with four labels, disagrees with one, and one file is broken."""
    (tmp_path / "set").mkdir()
    rows = []
    for number in range(6):
        noise(seed=number).save(path := tmp_path / "set" / f"{number}.png")
        ranked = list(classify(engine, path, labels=["cat", "dog"]).probabilities)
        rows.append({"file": f"set\\{number}.png", "label": ranked[number == 4]})
    path.write_bytes(b"junk")
    (tmp_path / "labels.jsonl").write_text("\r\n\r\n".join(map(json.dumps, rows)), encoding="utf-16")
    return tmp_path / "labels.jsonl"


def test_eval_reports_accuracy_mistakes_coverage_and_speed(tiny, labelled, tiny_folder):
    roster.save(roster.ModelSpec("twin", str(tiny_folder)))
    out, _ = llm("lfm", "eval", "classify", labelled, "-p", "labels", "cat,dog", "-m", tiny, "-m", "twin")
    assert out.splitlines()[1].count("67% (4/6; 30-90%)") == 2
    assert all(
        words in out for words in ("Seconds per picture", "Probability at least", "4.png", "5.png", "ImageError")
    )
    assert (
        "match none of the labels" in llm("lfm", "eval", "--schema", "a bool, b bool", labelled, "-m", tiny, code=1)[1]
    )


def test_tuning_saves_its_winner_and_the_model_then_uses_it(tiny, labelled):
    import llm_lfm

    out, _ = llm("lfm", "eval", "classify", labelled, "-p", "labels", "cat,dog", "-m", tiny, "--tune", "--save")
    assert out.splitlines()[0].count("tiny") == 6
    traits = llm_lfm.load(tiny).traits
    assert f"Best: tiny {traits.strategy} {traits.detail}." in out
    assert traits.tuned == {"classify": {"strategy": traits.strategy, "detail": traits.detail}}


def test_a_wrong_label_file_names_its_line(tmp_path):
    (path := tmp_path / "labels.jsonl").write_text('\n{"file": "gone.png"}')
    with pytest.raises(RequestError, match=r"Line 2 .* gone\.png"):
        read_cases(path)


@pytest.mark.parametrize(
    ("answer", "label", "same"),
    [
        ("Sun Victory Sdn. Bhd.", "SUN VICTORY SDN BHD", True),
        ("Sun Victory", "SUN VICTORY SDN BHD", False),
        ("4.90", 4.9, True),
        (4.91, 4.9, False),
        ("4.50", "45.0", False),
        ("2018-01-18", "18/01/18", True),
        (["b", "A"], ["a", "b"], True),
        (["a"], ["a", "b"], False),
        (None, "none", False),
        ("yes", True, True),
        (False, True, False),
        ("4.90", "4.9", True),
        ("A+", "A-", False),
        ("-5", "5", False),
        (10, "tennis", False),
        ("007", "7", False),
        ("cafe\u0301", "café", True),
        (1, 10**400, False),
    ],
)
def test_what_counts_as_right(answer, label, same):
    assert matches(answer, label) is same


def test_the_interval_is_wilsons():
    assert Accuracy(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hi", "-o", "pages", "1"], "Unknown option 'pages'. Use one of: max_tokens"),
        (["Hi", "-o", "detail", "medium"], "detail must be one of auto, low, high; got 'medium'."),
        (
            ["-t", "lfm:tags", "-o", "max_tokens", "many"],
            "max_tokens must be a whole number of at least 1; got 'many'.",
        ),
        (["-t", "lfm:tags", "-p", "max_tags", "1.5"], "max_tags must be a whole number; got '1.5'."),
        (["Hi", "-o", "choices", "labels.txt"], "choices takes values, not a file"),
        (["lfm", "run", "tags", ".", "-o", "raw", "maybe"], "raw must be true or false; got 'maybe'."),
    ],
)
def test_a_wrong_option_gets_one_plain_line(tiny, arguments, message):
    result = CliRunner().invoke(cli, [*arguments, "-m", tiny])
    assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") == 1


def test_a_task_file_that_refuses_the_model_gets_one_plain_line(tiny, photo, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_TASKS + "\n    def for_engine(self, engine):\n        raise KeyError('no')\n")
    result = CliRunner().invoke(cli, ["-t", f"lfm:{tmp_path}/mine.py:Doubled", "-m", tiny, "-a", str(photo)])
    assert result.stderr == "Error: Doubled.for_engine failed: KeyError('no')\n"


def test_eval_reads_a_spreadsheet_as_it_reads_json_lines(tiny, labelled):
    rows = [json.loads(line) for line in labelled.read_text("utf-16").split("\n\n")]
    text = "Pets 2024;\nPhoto;Animal\n" + "".join(f"{row['file']};{row['label']}\n" for row in rows)
    labelled.with_suffix(".csv").write_text(text)
    arguments = ["lfm", "eval", "classify", str(labelled.with_suffix(".csv")), "-p", "labels", "cat,dog", "-m", tiny]
    assert "67% (4/6; 30-90%)" in CliRunner().invoke(cli, arguments).stdout
