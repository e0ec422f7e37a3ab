"""Examples through the doors of `classify`, on the tiny model. Its names are noise, so the examples must decide."""

import hashlib
import io
import itertools
import json
import os
import shutil
import sqlite3
import unicodedata
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import llm_lfm
from langchain_lfm import ChatLFM, LangChainEngine
from lfm_tasks import ImageError, RequestError, Result, TaskWarning, classify, read_results, run, run_folder
from lfm_tasks.outputs import rows, shared_file
from lfm_tasks.outputs.index import ResultIndex
from lfm_tasks.outputs.results import output_for
from lfm_tasks.prepared_task import PreparedTask, without_examples
from lfm_tasks.presets import Classify
from lfm_tasks.teaching import classifier, example_set
from llm_lfm.engine.generation import teaching_cache
from llm_lfm.engine.generation.teaching_cache import TeachingCache
from support import internals, noise
from support.cli import llm
from support.jobs import command, lines

COLOURS = {"ash": (200, 40, 40), "birch": (40, 200, 40), "cedar": (40, 40, 200)}
_seeds = itertools.count()


def photo(label, path=None):
    """A new picture in the label's colour. No other test has it, so no cache does."""
    picture = PIL.Image.blend(PIL.Image.new("RGB", (64, 64), COLOURS[label]), noise(64, 64, next(_seeds)), 0.2)
    if path:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    return picture


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Two examples and two photos of each label."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shared_file, "SAVE_SECONDS", 0)
    for label, number in itertools.product(COLOURS, range(2)):
        photo(label, f"examples/{label}/{number}.png")
        photo(label, f"photos/{label}-{number}.png")


@pytest.fixture
def encodings(engine, monkeypatch):
    """A function that counts the encodings since it was last called, and then forgets all that is in memory."""
    classify(engine, photo("ash"), labels=list(COLOURS))
    vision, calls = internals(engine).vision, []

    def counting(encode):
        # The blank picture, against which names are scored, is not one of the user's.
        return lambda patches: calls.append(patches.std() > 0.01) or encode(patches)

    for name in ("encode", "encode_for_teaching"):
        monkeypatch.setattr(vision, name, counting(getattr(vision, name)))

    def count():
        found = sum(calls)
        calls.clear()
        engine.clear_cache()
        classifier._fitted.clear()
        return found

    return count


def wrong(found):
    return [row["file"] for row in found if row["model_value"] != Path(row["file"]).name.partition("-")[0]]


def check(out, labels, audit=()):
    """Record what a person would on the review page. `labels` maps the stems of file names to labels."""
    with ResultIndex(output_for(out)) as index:
        for row in list(index.rows()):
            if (stem := Path(row["file"]).stem) in labels:
                typed = {"corrections": {rows.WHOLE_VALUE: labels[stem]}, "checked_content": row["sha256"]}
                index.update(row, typed | {"audit": stem in audit})


@pytest.mark.parametrize("count", [1, 2])
def test_examples_decide_where_names_say_nothing(engine, count):
    examples = {label: sorted(Path("examples", label).iterdir())[:count] for label in COLOURS}
    for label in COLOURS:
        outcome = classify(engine, photo(label), examples=examples)
        assert (
            outcome.value == next(iter(outcome.probabilities)) == json.loads(outcome.result.text)["category"] == label
        )
        assert sum(outcome.probabilities.values()) == pytest.approx(1)
        assert outcome.result.probabilities == {"category": outcome.probabilities[label]}


def test_a_threshold_applies_to_the_taught_probability(engine):
    picture = photo("ash")
    sure = classify(engine, picture, examples="examples").probabilities["ash"]
    assert classify(engine, picture, examples="examples", threshold=sure).value == "ash"
    assert classify(engine, picture, examples="examples", threshold=np.nextafter(sure, 1)).value == "unsure"


def test_a_folder_is_read_as_people_keep_it():
    cafe = Path("examples", unicodedata.normalize("NFD", "café"))
    wanted = [*Path("examples").glob("*/*"), cafe / "2024/May/a.JPG", cafe / "b.heic"]
    pytest.importorskip("pillow_heif").register_heif_opener()
    unwanted = [cafe / ".hidden.png", cafe / "@eaDir/a.png", "examples/.git/a.png", "examples/__MACOSX/ash/a.png"]
    for path in (*wanted[-2:], *unwanted):
        photo("ash", path)
    for name in ("Thumbs.db", ".DS_Store", "._b.heic", "b.xmp", "b.AAE", "notes.txt", "../desktop.ini"):
        (cafe / name).write_bytes(b"\0\5\26\7 no picture")
    shutil.copy(wanted[-1], cafe / "b copy.heic")
    found = Classify(["Ash", "oak"], examples="examples").example_set
    assert found.labels == ("Ash", "birch", "café", "cedar", "oak")
    assert sorted(example.sha256 for example in found.examples) == sorted(map(sha256, wanted))


def test_a_mapping_takes_any_kind_of_picture():
    data = Path("examples/cedar/0.png").read_bytes()
    photo("ash").save("two.tiff", save_all=True, append_images=[photo("ash")])
    mapping = {"ash": ["examples/ash", "two.tiff"], "birch": photo("birch"), "cedar": (data, io.BytesIO(data))}
    found = Classify(examples=mapping).example_set
    assert sorted(example.label for example in found.examples) == ["ash"] * 4 + ["birch", "cedar"]
    assert sha256("examples/cedar/0.png") in found.files


def test_an_empty_folder_and_loose_pictures_are_named(engine):
    Path("examples/oak").mkdir()
    photo("ash", "examples/loose.png")
    with pytest.warns(TaskWarning) as caught:
        assert "oak" in classify(engine, photo("ash"), examples="examples").probabilities
    assert ["loose.png" in str(caught[0].message), str(Path("examples/oak")) in str(caught[1].message)] == [True, True]


def test_one_picture_under_two_labels_is_named(engine):
    shutil.copy("examples/ash/0.png", "examples/cedar/copy.png")
    with pytest.raises(RequestError, match=r"0.png is 'ash', and .*copy.png is 'cedar'"):
        Classify(examples="examples")
    PIL.Image.open("examples/ash/0.png").save("examples/cedar/copy.png", dpi=(300, 300))
    with pytest.raises(RequestError, match=r"two labels.*copy.png"):
        classify(engine, photo("ash"), examples="examples")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs labels or examples"),
        ({"examples": "nowhere"}, "does not exist"),
        ({"examples": ""}, "is a path"),
        ({"examples": ["a.png"]}, "is a path"),
        ({"examples": "photos"}, "has no folders"),
        ({"examples": "photos/ash-0.png"}, "not a .jsonl"),
        ({"examples": {"a": [], "b": []}}, "no picture for 'a', 'b'"),
        ({"examples": {"a": "examples/ash"}}, "at least two labels"),
        ({"examples": {"a": "examples/ash", "b": "gone.png"}}, "gone.png"),
        ({"examples": {1: "examples/ash"}}, "a label is a string"),
        ({"examples": "examples", "multiple": True}, "Drop multiple"),
        ({"examples": "examples", "temperature": 1}, "scored labels"),
        ({"examples": "examples", "strategy": "whole"}, "scored labels"),
    ],
)
def test_what_cannot_work_is_refused(engine, arguments, message):
    with pytest.raises((RequestError, ImageError), match=message):
        classify(engine, "photos/ash-0.png", **arguments)


def test_a_damaged_example_stops_the_job_before_any_row(engine):
    Path("examples/ash/1.png").write_bytes(Path("examples/ash/1.png").read_bytes()[:200])
    with pytest.raises(ImageError, match=r"1\.png"):
        run_folder(Classify(examples="examples"), engine, "photos", on_row=pytest.fail)


def test_a_model_without_features_is_refused_but_can_have_the_labels():
    class Hosted:
        def supports(self, grammar):
            return True

        def generate(self, request):
            return Result(text='{"category": "cedar"}')

    task = Classify(examples="examples")
    with pytest.raises(RequestError, match="Hosted gives no picture features"):
        run(task, Hosted(), photo("ash"))
    assert run(without_examples(task), Hosted(), photo("ash")).value == "cedar"


def test_a_picture_is_never_scored_against_itself(engine):
    shutil.move("examples/ash/0.png", "moved.png")
    without = classify(engine, "moved.png", examples="examples").probabilities
    shutil.copy("moved.png", "examples/cedar/mislabelled.png")
    for same in ("moved.png", PIL.Image.open("moved.png")):
        assert classify(engine, same, examples="examples").probabilities == pytest.approx(without, abs=1e-12)


def test_many_examples_are_left_out_by_folds_and_kept_to_the_limit(engine, monkeypatch):
    monkeypatch.setattr(classifier, "MAX_FOLDS", 3)
    monkeypatch.setattr(example_set, "MAX_EXAMPLES", 8)
    for number in range(2, 6):
        photo("ash", f"examples/ash/{number}.png")
    photo("ash", "examples/cedar/mislabelled.png")
    with pytest.warns(TaskWarning, match="11 examples, and the limit is 8"):
        task = Classify(examples="examples")
    assert sorted(example.label for example in task.example_set.examples) == ["ash"] * 3 + ["birch"] * 2 + ["cedar"] * 3
    assert run(task, engine, "examples/cedar/mislabelled.png").value == "ash"


def test_new_examples_redo_the_rows_without_encoding_the_photos(engine, encodings):
    def answered():
        return run_folder(Classify(examples="examples"), engine, "photos", out="out.jsonl").answered

    assert (answered(), encodings()) == (6, 12)
    assert wrong(lines("out.jsonl")) == []
    shutil.move("examples/ash/0.png", "examples/ash/renamed.png")
    os.utime("examples/ash/1.png", (0, 0))
    assert (answered(), encodings()) == (0, 0)
    photo("birch", "examples/oak/0.png")
    assert (answered(), encodings()) == (6, 1)  # A new label's name is scored on the full features.
    shutil.rmtree(Path(os.environ["LLM_LFM_CACHE"], "teaching/features"))  # As for a folder too large for those.
    photo("ash", "examples/ash/new.png")
    assert (answered(), encodings()) == (6, 1)


def test_the_cache_changes_no_answer_and_survives_damage(engine, encodings):
    def probabilities():
        return classify(engine, "photos/ash-0.png", examples="examples").probabilities

    first, folder = probabilities(), Path(os.environ["LLM_LFM_CACHE"], "teaching")
    assert encodings() == 7
    assert (probabilities(), encodings()) == (first, 0)
    assert os.name == "nt" or folder.stat().st_mode & 0o077 == 0
    shutil.rmtree(folder / "features")
    (folder / "records.db").write_bytes(b"damaged" * 1000)
    assert (probabilities(), encodings()) == (first, 7)
    assert (probabilities(), encodings()) == (first, 0)


def test_records_keep_to_their_budget_and_their_model(tmp_path, monkeypatch):
    cache, numbers = TeachingCache(tmp_path / "cache", "model", budget_bytes=100_000), np.arange(500.0)
    for key in range(60):
        monkeypatch.setattr(teaching_cache, "_today", lambda day=key: day)
        cache.put(key, numbers)
        assert cache.get(0) == numbers.tobytes()  # What is in use stays.
    assert (cache.get(1), cache.get(59)) == (None, numbers.tobytes())
    assert (tmp_path / "cache/records.db").stat().st_size < 120_000
    assert TeachingCache(tmp_path / "cache", "another").get(59) is None
    with sqlite3.connect(tmp_path / "cache/records.db") as database:
        database.execute("update records set data = zeroblob(4004)")
    assert cache.get(59) is None
    with pytest.warns(TaskWarning, match="Cannot use the cache"):
        TeachingCache(tmp_path / "photos/ash-0.png/cache", "model").put(0, numbers)


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.db"])
def test_checked_rows_teach_the_job_that_wrote_them(engine, out):
    run_folder(Classify([*COLOURS, "oak"]), engine, "photos", out=out)
    with pytest.raises(RequestError, match="no checked row"):
        Classify(examples=out)
    check(out, {"ash-0": "ash", "birch-0": "birch", "cedar-0": "cedar", "ash-1": "ash"}, audit=["ash-1"])
    with pytest.warns(TaskWarning, match="1 checked row is held back"), pytest.warns(match="row teaches 'oak'\\."):
        task = Classify(examples=out)
    assert task.example_set.labels == (*COLOURS, "oak")
    assert PreparedTask(task, engine, {}).taught == {sha256(f"photos/{label}-0.png") for label in COLOURS}
    assert run_folder(task, engine, "photos", out=out).answered == 6
    assert wrong(row for row in read_results(out) if row["file"].endswith("1.png")) == []
    check(out, {"birch-1": "birch"}, audit=["birch-1"])
    with pytest.warns(TaskWarning, match="2 checked rows are held back"):
        assert run_folder(Classify(examples=out), engine, "photos", out=out).answered == 0


def test_checked_rows_that_cannot_teach_are_named(engine):
    run_folder(Classify(list(COLOURS)), engine, "photos", out="out.db")
    check("out.db", {"ash-0": "ash", "birch-0": "birch", "cedar-0": "pine"})
    photo("cedar", "photos/birch-0.png")
    with pytest.warns(TaskWarning) as caught:
        assert Classify(examples="out.db").example_set.files == {sha256("photos/ash-0.png")}
    assert "cedar-0.png has 'pine'" in str(caught[0].message) and "birch-0.png" in str(caught[1].message)
    with pytest.warns(TaskWarning, match="birch-0.png"):
        assert sha256("photos/cedar-0.png") in Classify(["pine"], examples="out.db").example_set.files


def test_checked_rows_still_teach_after_they_moved_together_with_their_pictures(engine):
    run_folder(Classify(list(COLOURS)), engine, "photos", out="out.db")
    check("out.db", {f"{label}-0": label for label in COLOURS})
    before = Classify(examples="out.db").example_set.digest
    Path("moved").mkdir()
    shutil.move("photos", "moved")
    with pytest.raises(RequestError, match="If they have moved, run once with --labels"):
        Classify(examples="out.db")
    shutil.move("out.db", "moved")
    assert Classify(examples="moved/out.db").example_set.digest == before


def test_every_door_gives_the_same_answer(tiny):
    direct = classify(llm_lfm.load(tiny), "photos/cedar-0.png", examples="examples")
    for wrapper in (LangChainEngine(ChatLFM(model=tiny)), llm_lfm.LLMEngine(tiny)):
        assert classify(wrapper, "photos/cedar-0.png", examples="examples").probabilities == direct.probabilities
    command("run", "classify", "photos", "-m", tiny, "--examples", "examples", "--out", "out.jsonl")
    assert wrong(lines("out.jsonl")) == []
    Path("labels.csv").write_text("file,label\n" + "".join(f"photos/{name}-0.png,{name}\n" for name in COLOURS))
    assert "100% (3/3" in command("eval", "classify", "labels.csv", "-m", tiny, "-p", "examples", "examples")


@pytest.mark.slow
def test_commands_and_their_workers_share_the_cache(tiny):
    features = Path(os.environ["LLM_LFM_CACHE"], "teaching/features")
    job = ("lfm", "run", "classify", "photos", "-m", tiny, "--examples", "examples", "--out", "out.jsonl")
    Path("examples/oak").mkdir()
    assert llm(*job, "--workers", 2)[1].startswith("Warning: There is no picture for examples")
    first = {row["job"] for row in lines("out.jsonl")}
    shutil.rmtree(features)  # Each encoding writes a file here.
    photo("ash", "examples/ash/new.png")
    llm(*job, "--workers", 2)
    assert wrong(lines("out.jsonl")) == [] and first.isdisjoint(row["job"] for row in lines("out.jsonl"))
    assert len(list(features.iterdir())) == 1
    photo("birch", "private.png")
    prompt = ("-t", "lfm:classify", "-m", tiny, "-p", "examples", "examples", "-a", "private.png")
    assert llm(*prompt, "--no-log")[0] == "birch\n"
    assert len(list(features.iterdir())) == 1


@pytest.mark.parametrize("precision", ["int8", pytest.param("fp16", marks=pytest.mark.slow)])
def test_teaching_changes_no_embedding(fresh_engine, precision):
    engine, picture = fresh_engine(precision=precision), photo("ash")
    before = engine.embed_image(picture)
    engine.clear_cache()
    assert engine.picture_features(picture).usage.vision_seconds > 0
    engine.clear_cache()
    assert np.array_equal(engine.embed_image(picture), before)
