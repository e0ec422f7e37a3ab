import json
import os
import shutil
import subprocess

import pytest

from lfm_tasks import OutputError, run_folder
from support import noise
from support.jobs import Giving, command
from support.sidecars import row, texts, write

SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine --><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#10;b"/>
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>Cat</rdf:li><rdf:li>holiday</rdf:li></rdf:Bag></dc:subject>
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">My own words</rdf:li></rdf:Alt></dc:description>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


@pytest.fixture
def tagged(engine, photos):
    tasks = {"tags": Giving(["cat", "R&D <é>\x01"]), "caption": Giving("A cat."), "ocr": Giving("EXIT")}
    run_folder(tasks, engine, ["photos/0.jpg", "photos/1.png"], out="out.db")


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
@pytest.mark.parametrize(("naming", "old", "new"), [("full", "0.jpg.xmp", "1.png.xmp"), ("stem", "0.xmp", "1.xmp")])
def test_exiftool_reads_what_was_added_and_all_that_was_there(tagged, photos, naming, old, new):
    def read(name):
        [found] = json.loads(
            subprocess.run(["exiftool", "-j", "-xmp:all", "-warning", photos / name], capture_output=True).stdout
        )
        return {key: value for key, value in found.items() if key not in ("SourceFile", "History")}

    (photos / old).write_text(SIDECAR, encoding="utf-8")
    before, files = read(old), {path: path.read_bytes() for path in photos.glob("*.*")}
    assert "would add" in command("xmp", "out.db", "--sidecar-name", naming, "--dry-run")
    assert {path: path.read_bytes() for path in photos.glob("*.*")} == files
    assert "1 keep the description" in command("xmp", "out.db", "--sidecar-name", naming)
    lists = ("Subject", "HierarchicalSubject", "TagsList")
    assert read(old) == before | {name: ["Cat", "holiday", "R&D <é>"] for name in lists}
    assert read(new) == {name: ["cat", "R&D <é>"] for name in lists} | {"Description": "A cat."}
    assert [path.name for path, data in files.items() if path.read_bytes() != data] == [old]
    assert "0 written, 2 up to date" in command("xmp", "out.db", "--sidecar-name", naming)


def test_a_sidecar_keeps_its_content_and_a_broken_one_is_left_alone(tagged, photos):
    (photos / "0.jpg.xmp").write_text(SIDECAR, encoding="utf-16")
    (photos / "1.png.xmp").write_text("<broken")
    assert "1.png.xmp is left alone" in command("xmp", "out.db", code=1)
    merged = (photos / "0.jpg.xmp").read_text(encoding="utf-8")
    assert all(piece in merged for piece in ("<!-- mine -->", 'xmp:Label="a&#10;b"', '<?xpacket end="w"?>', "R&amp;D"))
    assert (photos / "1.png.xmp").read_text() == "<broken"


def test_a_shared_stem_stops_sidecars_before_any_is_written(engine, photos):
    shutil.copy("photos/1.png", "photos/2.png")
    run_folder({"tags": Giving(["cat"])}, engine, "photos", out="out.jsonl")
    assert "would share 2.xmp" in command("xmp", "out.jsonl", "--sidecar-name", "stem", code=1)
    assert not list(photos.rglob("*.xmp"))


def test_a_later_run_updates_its_own_tags_and_says_so(engine, photos):
    def run(out, tags):
        task = Giving(tags)
        task.prompt += str(tags)
        run_folder({"tags": task}, engine, "photos/0.jpg", out=out)
        return command("xmp", out)

    run("a.jsonl", ["cat", "sofa"])
    run("b.jsonl", ["indoors"])
    assert "added tag 'dog'; removed tag 'cat'" in run("a.jsonl", ["dog", "sofa"])
    assert texts("photos/0.jpg.xmp", "subject") == ["sofa", "indoors", "dog"]


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_escape_codes_do_not_reach_the_terminal(engine, photos):
    names = ["\x1b]0;a\x07.jpg", "\x9b2J.jpg"]
    for name in names:
        noise().save(name)
    (photos.parent / f"{names[1]}.xmp").write_text("<broken")
    run_folder({"tags": Giving(["\x9b31m"])}, engine, names, out="out.jsonl")
    printed = command("xmp", "out.jsonl", code=1)
    assert "\\x1b]0;a" in printed and "\\x9b2J" in printed and printed.replace("\n", "").isprintable()


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="needs Linux")
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_rewritten_sidecar_keeps_its_links_attributes_and_permissions(photos, link):
    sidecar = photos / "0.jpg.xmp"
    real = photos / "elsewhere" if link else sidecar
    real.write_text(SIDECAR, encoding="utf-8")
    real.chmod(0o640)
    os.setxattr(real, "user.xdg.tags", b"red")
    if link:
        link(real, sidecar)
    write(row("photos/0.jpg", ["dog"]))
    assert "dog" in texts(real, "subject") and sidecar.samefile(real) and sidecar.is_symlink() == (link is os.symlink)
    assert (os.getxattr(real, "user.xdg.tags"), real.stat().st_mode & 0o777) == (b"red", 0o640)


def test_a_long_name_works_if_the_disk_can_hold_it(photos):
    fits, too_long = (shutil.copy("photos/0.jpg", "猫" * count + ".jpg") for count in (80, 83))
    for tag in ("cat", "dog"):
        changes = write(row(fits, [tag]), row(too_long, [tag]))
    assert texts(f"{fits}.xmp", "subject") == ["dog"]
    assert "shorten the picture's name" in changes[1].problem


def test_names_that_differ_in_case_share_a_sidecar_only_where_the_disk_ignores_case(photos):
    rows = [row(shutil.copy("photos/0.jpg", "A.jpg"), ["cat"]), row(shutil.copy("photos/1.png", "a.png"), ["dog"])]
    if not (photos.parent / "a.JPG").exists():
        assert [change.sidecar.name for change in write(*rows, naming="stem")] == ["A.xmp", "a.xmp"]
        # With these links, each file answers to both spellings, as it does on macOS and Windows.
        os.link("A.jpg", "a.JPG")
        os.link("a.png", "A.PNG")
    with pytest.raises(OutputError, match="would share"):
        write(*rows, naming="stem")


@pytest.mark.parametrize(("naming", "names"), [("stem", ["0.xmp"]), ("full", ["0.NEF.xmp", "0.jpg.xmp"])])
def test_a_raw_file_and_its_jpeg_are_one_photo(photos, naming, names):
    noise().save("photos/0.NEF", "TIFF")
    rows = [row("photos/0.jpg", ["cat"]), row("photos/0.NEF", ["sofa"]), row("photos/0.jpg", "A cat.", "caption")]
    assert [change.sidecar.name for change in write(*rows, naming=naming)] == names
    for name in names:
        assert (texts(photos / name, "subject"), texts(photos / name, "description")) == (["sofa", "cat"], ["A cat."])
    assert not any(change.is_written for change in write(*rows, naming=naming))


def test_the_pages_of_a_file_share_its_sidecar_and_a_failed_page_removes_nothing(photos):
    def page(number, value, **more):
        return row("photos/0.jpg", value, page=number, **more)

    first, second = ({"tags": [word], "description": word} for word in ("One", "Two"))
    write(page(2, second), page(1, first))
    write(page(2, None, error="The model failed."), page(1, first))
    assert (texts("photos/0.jpg.xmp", "subject"), texts("photos/0.jpg.xmp", "description")) == (["One", "Two"], ["One"])


@pytest.mark.parametrize(
    ("more", "why"),
    [({"needs_review": True}, "check that row"), ({"size": 1, "sha256": "0"}, "since its row was made")],
)
def test_the_row_of_a_changed_picture_writes_nothing(photos, more, why):
    [change] = write(row("photos/0.jpg", ["cat"], **more))
    assert why in change.problem and not change.sidecar.exists()


def test_a_thumbnail_gets_a_sidecar_only_if_its_folder_was_chosen(engine, photos):
    (photos / "@eaDir").mkdir()
    thumbnail = shutil.copy("photos/1.png", "photos/@eaDir")
    run_folder({"tags": Giving(["cat"])}, engine, ["photos/0.jpg", thumbnail], out="all.jsonl")
    assert "1 skipped" in command("xmp", "all.jsonl")
    assert [path.name for path in photos.rglob("*.xmp")] == ["0.jpg.xmp"]
    run_folder({"tags": Giving(["cat"])}, engine, "photos/@eaDir", out="chosen.jsonl")
    assert "1 written" in command("xmp", "chosen.jsonl")
