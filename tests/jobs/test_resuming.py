import json
import os
import random
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from lfm_tasks import JsonTask, OutputError, Regex, RequestError, TextTask, read_results, run, run_folder
from lfm_tasks.jobs.inputs import read_list
from lfm_tasks.outputs.jsonl import JsonlOutput
from lfm_tasks.presets import Classify
from llm_lfm.engine.graphs.loader import LazyVision
from support import noise
from support.jobs import SCHEMA, TASK, lines, values

OUTPUTS = ["out.jsonl", "out.csv", "out.db"]


@pytest.mark.parametrize("out", OUTPUTS)
def test_only_new_content_costs_inference_and_every_path_gets_one_row(engine, photos, counted, out):
    assert run_folder(TASK, engine, "photos", out=out).answered == 6
    first = {row["file"]: row for row in read_results(out)}
    assert first["photos/0.jpg"]["value"] == run(TASK, engine, "photos/0.jpg").value
    before = Path(out).read_bytes()
    counted.clear()
    assert run_folder(TASK, engine, ["./photos/", photos / "inner", "photos/*.jpg"], out=out).up_to_date_files == 6
    assert not counted
    assert out == "out.db" or Path(out).read_bytes() == before

    shutil.copy("photos/0.jpg", "photos/copy.jpg")
    os.renames("photos/1.png", "photos/moved/1.png")
    os.utime("photos/2.jpg", (1, 1))
    noise(seed=9).save("photos/3.png")
    shutil.copy("photos/3.png", "photos/twin.png")
    summary = run_folder(TASK, engine, "photos", out=out)
    assert (summary.answered, summary.copied, summary.replaced, len(counted)) == (1, 3, 1, 1)
    rows = {row["file"]: row for row in read_results(out)}
    assert "photos/1.png" not in rows and summary.moved == 1
    assert len(rows) == 8 and (out != "out.jsonl" or len(lines(out)) == 8)
    assert (rows["photos/copy.jpg"]["copy_of"], rows["photos/copy.jpg"]["value"]) == (
        "photos/0.jpg",
        first["photos/0.jpg"]["value"],
    )
    assert rows["photos/3.png"]["sha256"] == rows["photos/twin.png"]["sha256"] != first["photos/3.png"]["sha256"]
    assert run_folder(TASK, engine, "photos", out=out).up_to_date_files == 8


def test_a_changed_task_option_or_model_is_redone_and_another_task_is_added(engine, fresh_engine, photos):
    def answered(task, model=engine, **options):
        return run_folder({"t": task}, model, "photos", out="out.jsonl", limit=2, **options).answered

    assert [answered(TASK), answered(JsonTask("Look.", SCHEMA)), answered(JsonTask("See.", SCHEMA))] == [2, 0, 2]
    assert [answered(TASK, max_tiles=1), answered(TASK, fresh_engine(precision="fp32"), max_tiles=1)] == [2, 2]
    assert [answered(Classify(["a", "b"], threshold=level)) for level in (0.5, 0.5, 0.6)] == [2, 0, 2]
    assert len(lines("out.jsonl")) == 2
    run_folder({"other": TASK}, engine, "photos", out="out.jsonl", limit=2)
    assert sorted(row["task"] for row in lines("out.jsonl")) == ["other", "other", "t", "t"]


@pytest.mark.parametrize("out", OUTPUTS[:2])
@pytest.mark.filterwarnings("ignore:.*is cut short")
def test_a_file_torn_anywhere_loses_no_whole_row_and_doubles_none(engine, photos, out):
    task = TextTask("Say.", Regex('a"\\n日[a-z]'))
    run_folder(task, engine, "photos", out=out, limit=3)
    whole, wanted, chance = Path(out).read_bytes(), values(read_results(out)), random.Random(0)
    start = whole.index(b"\n") + 1 if out == "out.csv" else 0
    cuts = [
        *chance.sample(range(start, len(whole)), 25),
        *range(len(whole) - 4, len(whole)),
        whole.index("日".encode()) + 1,
        start + 3,
    ]
    for cut in cuts:
        Path(out).write_bytes(whole[:cut])
        kept = len(list(read_results(out)))
        assert kept >= whole[:cut].count(b"}\n" if out == "out.jsonl" else b'}"\r\n')
        assert run_folder(task, engine, "photos", out=out, limit=3).answered == 3 - kept
        assert values(read_results(out)) == wanted
        assert Path(out).read_bytes().count(b"sha256") == 3


@pytest.mark.parametrize("out", OUTPUTS)
@pytest.mark.parametrize(
    "content", [b"my notes", b'{"file": "a.jpg", "value": 1, "error": null}\n', b"file,value\r\na,1\r\n"]
)
def test_a_file_that_is_not_ours_is_left_alone(engine, photos, out, content):
    Path(out).write_bytes(content)
    with pytest.raises(OutputError, match="not a results file"):
        run_folder(TASK, engine, "photos", out=out)
    assert Path(out).read_bytes() == content


def test_rows_with_old_mac_line_ends_are_not_taken_for_a_torn_row(engine, photos):
    run_folder(TASK, engine, "photos", out="out.jsonl", limit=2)
    Path("out.jsonl").write_bytes(Path("out.jsonl").read_bytes().replace(b"\n", b"\r"))
    assert (run_folder(TASK, engine, "photos", out="out.jsonl").answered, len(lines("out.jsonl"))) == (4, 6)


def test_a_second_run_on_one_output_is_refused(engine, photos):
    def meddle(row):
        with pytest.raises(OutputError, match="Another run"):
            run_folder(TASK, engine, "photos", out="alias.jsonl")

    Path("alias.jsonl").symlink_to("out.jsonl")
    assert run_folder(TASK, engine, "photos", out="out.jsonl", on_row=meddle, limit=1).answered == 1


@pytest.mark.parametrize("out", OUTPUTS)
def test_bad_files_get_error_rows_that_count_until_they_are_mended(engine, photos, out):
    class Flaky:
        prompt, schema, is_broken = TASK.prompt, TASK.schema, True

        def parse(self, raw):
            return 1 / (not self.is_broken)

    Path("photos/cut.jpg").write_bytes(Path("photos/0.jpg").read_bytes()[:300])
    Path("photos/notes.txt").write_text("hello")
    summary = run_folder(Flaky(), engine, "photos", out=out, files=["gone.jpg"])
    assert (summary.failed, summary.errors, summary.skipped_files) == (8, 8, 1)
    Flaky.is_broken = False
    assert run_folder(Flaky(), engine, "photos", out=out).errors == 7
    assert run_folder(Flaky(), engine, "photos", out=out, retry_failed=True).errors == 1
    assert [row["file"] for row in read_results(out) if (row["error"] is None) == (row["value"] is None)] == []
    noise().save("photos/cut.jpg")
    assert run_folder(Flaky(), engine, "photos", out=out).errors == 0


@pytest.mark.parametrize("out", OUTPUTS)
def test_odd_names_links_and_unreadable_folders(engine, photos, out, monkeypatch):
    names = [b"caf\xe9.jpg", "日本 \u2028'\".JPG".encode(), b"a\nb.jpg", b"=1+1.jpg", b"no ending", b"[1].jpg"]
    for name in names:
        shutil.copy(b"photos/0.jpg", b"photos/" + name)
    Path("photos/inner/loop").symlink_to("..")
    Path("photos/self").symlink_to("self")
    Path("photos/._0.jpg").write_bytes(b"\0\5\26\7")
    os.mkfifo("photos/pipe.jpg")
    Path("photos/locked").mkdir()
    listdir = os.listdir
    with monkeypatch.context() as patch:  # Patch, because file permissions would not stop root.
        patch.setattr(os, "listdir", lambda p: listdir(p) if "locked" not in str(p) else photos.rmdir())
        summary = run_folder(TASK, engine, "photos", out=out)
    assert (summary.answered + summary.copied, summary.skipped_files, summary.first_errors[0][0]) == (
        12,
        3,
        "photos/locked",
    )
    again = run_folder(TASK, engine, ["photos", "photos/[1].jpg", "photos/**/*.png"], out=out)
    assert (again.up_to_date_files, again.total_files, again.errors, len(list(read_results(out)))) == (12, 0, 0, 12)


def test_a_pdf_gives_a_row_for_each_page_that_it_has_now(engine, photos):
    def write(count):
        noise(seed=0).save("scan.pdf", save_all=True, append_images=[noise(seed=seed) for seed in range(1, count)])

    def job(**options):
        return run_folder(TASK, engine, "scan.pdf", out="out.jsonl", detail="low", **options)

    write(3)
    assert [job(pages={2}).answered, job(pages={2}).up_to_date_files, job().answered, job().up_to_date_files] == [
        1,
        1,
        2,
        1,
    ]
    write(2)
    job()
    assert sorted(row["page"] for row in lines("out.jsonl")) == [1, 2]


def test_a_folder_that_moved_with_its_results_keeps_one_row_for_each_file(engine, photos, tmp_path, monkeypatch):
    run_folder(TASK, engine, "photos", out="out.jsonl")
    (tmp_path / "new").mkdir()
    for name in ("photos", "out.jsonl"):
        shutil.move(name, "new")
    monkeypatch.chdir("new")
    assert run_folder(TASK, engine, "photos", out="out.jsonl").answered == 0
    assert len(lines("out.jsonl")) == 6


def test_several_tasks_share_one_encoding(fresh_engine, photos, monkeypatch):
    encoded, encode = [], LazyVision.encode
    monkeypatch.setattr(LazyVision, "encode", lambda *arguments: encoded.append(1) or encode(*arguments))
    rows = []
    run_folder({"a": TASK, "b": JsonTask("See.", SCHEMA)}, fresh_engine(), "photos", on_row=rows.append)
    assert (len(rows), len(encoded)) == (12, 6)


def test_near_identical_frames_are_skipped_only_when_asked(engine, photos):
    Path("frames").mkdir()
    for number in range(4):
        frame = noise(320, 240).point(lambda level, number=number: level + number % 2)
        frame.paste("black", (0, 0, 20 * (number > 1), 20))
        frame.save(f"frames/{number}.png")
    job = {"tasks": TASK, "engine": engine, "paths": "frames", "out": "out.jsonl"}
    assert (run_folder(**job, skip_similar=True).copied, run_folder(**job, skip_similar=True).total_files) == (2, 0)
    assert run_folder(**job).answered == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_of_files_work_as_people_save_them(photos, encoding):
    shutil.copy("photos/0.jpg", "photos/café 1.jpg")
    text = '"photos\\café 1.jpg"\r\n\r\n  inner\\4.jpg \r\nphotos/1.png'
    found = read_list(text.encode(encoding), Path("photos"), null_separated=False)
    assert list(found) == ["photos/café 1.jpg", "photos/inner/4.jpg", "photos/1.png"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paths": "nowhere"}, "does not exist"),
        ({"paths": "*.gif"}, "matches no file"),
        ({"max_token": 1}, "max_tokens"),
        ({"workers": 2}, "its own engine"),
    ],
)
def test_a_mistake_is_refused_before_any_work(engine, photos, change, message):
    with pytest.raises(RequestError, match=message):
        run_folder(**{"tasks": TASK, "engine": engine, "paths": "photos", "on_row": pytest.fail} | change)


def test_an_unplugged_drive_and_a_second_card_with_the_same_names_cost_no_rows(engine, photos):
    run_folder(TASK, engine, files=["photos/0.jpg", "photos/1.png"], out="out.jsonl")
    before = Path("out.jsonl").read_bytes()
    photos.rename("away")
    assert run_folder(TASK, engine, files=["photos/0.jpg", "photos/1.png"], out="out.jsonl").errors == 2
    Path("card/photos").mkdir(parents=True)
    noise(seed=30).save("card/photos/0.jpg")
    with chdir("card"):
        run_folder(TASK, engine, "photos", out="../out.jsonl")
    assert Path("out.jsonl").read_bytes().startswith(before) and len(lines("out.jsonl")) == 3


def test_renumbered_files_cost_no_inference(engine, photos, counted):
    run_folder(TASK, engine, "photos", out="out.jsonl")
    counted.clear()
    os.renames("photos/inner/4.jpg", "photos/inner/6.jpg")
    for old, new in (("2.jpg", "inner/4.jpg"), ("0.jpg", "2.jpg")):
        Path("photos", old).rename(f"photos/{new}")
    assert (run_folder(TASK, engine, "photos", out="out.jsonl", concurrency=1).copied, counted) == (3, [])


def test_ctrl_c_just_after_compacting_drops_no_other_row(engine, photos, monkeypatch):
    run_folder(TASK, engine, "photos", out="out.jsonl")
    noise(seed=30).save(lines("out.jsonl")[0]["file"])
    apply = JsonlOutput.apply

    def interrupted(*arguments):
        apply(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(JsonlOutput, "apply", interrupted)
    assert run_folder(TASK, engine, "photos", out="out.jsonl", watch=True).interrupted
    assert len({row["file"] for row in lines("out.jsonl")}) == len(lines("out.jsonl")) == 6


def test_a_deleted_copy_passes_its_place_in_the_audit_sample_to_its_twin(engine, photos):
    shutil.copy("photos/0.jpg", "photos/copy.jpg")
    run_folder(TASK, engine, "photos", out="out.jsonl")
    flagged = [row | {"audit": row["file"] == "photos/0.jpg"} for row in lines("out.jsonl")]
    Path("out.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in flagged))
    Path("photos/0.jpg").unlink()
    assert run_folder(TASK, engine, "photos", out="out.jsonl").needs_review == 0
    assert [row["file"] for row in lines("out.jsonl") if row["audit"]] == ["photos/copy.jpg"]
