import json
import shutil
import subprocess

import pytest

from lfm_tasks import run_folder
from support.jobs import Giving, command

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
        return {key: value for key, value in found.items() if key != "SourceFile"}

    (photos / old).write_text(SIDECAR, encoding="utf-8")
    before, files = read(old), {path: path.read_bytes() for path in photos.glob("*.*")}
    assert "would add" in command("xmp", "out.db", "--sidecar-name", naming, "--dry-run")
    assert {path: path.read_bytes() for path in photos.glob("*.*")} == files
    assert "1 keep the description" in command("xmp", "out.db", "--sidecar-name", naming)
    assert read(old) == before | {"Subject": ["Cat", "holiday", "R&D <é>"]}
    assert read(new) == {"Subject": ["cat", "R&D <é>"], "Description": "A cat."}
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
