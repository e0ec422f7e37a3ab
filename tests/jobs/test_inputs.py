import os
import sys
import tarfile
import unicodedata
from pathlib import Path

import pytest

from lfm_tasks import run_folder
from lfm_tasks.errors import TaskWarning
from lfm_tasks.jobs.inputs import InputFinder
from lfm_tasks.jobs.uris import UriResolver
from support import noise
from support.jobs import TASK
from support.picture_files import dng, saved, tiff_of

IGNORED_FOLDERS = [
    *("@eaDir", "#recycle", "#snapshot", ".@__thumb", "@Recycle", "@Recently-Snapshot", "#Recycle Bin", ".wdmc"),
    *("$RECYCLE.BIN", "$Recycle.Bin", "System Volume Information", ".Trashes", "__MACOSX", ".Trash-1000"),
    *(".local/share/Trash", ".cache", ".thumbnails", ".stversions", ".zfs", ".dtrash", "Catalog Previews.lrdata"),
    "Photos Library.photoslibrary/resources",
]
IGNORED_FILES = [".trashed-1700000000-a.jpg", "MVI_0001.THM"]
KEPT = ["Trash/a.jpg", "thumbnails/a.jpg", ".private/a.jpg", "Photos Library.photoslibrary/originals/a.jpg", "a.jpg"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, data=b"\xff\xd8\xff"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def found(kind, *sources, listed=()):
    files = InputFinder(recursive=True).files(sources, listed)
    return sorted(Path(file.path).as_posix().removeprefix("nas/") for file in files if file.kind == kind)


@pytest.fixture
def nas():
    inside = [f"{folder}/{name}" for folder in IGNORED_FOLDERS for name in ("a.jpg", "inner/b.jpg")]
    for name in [*inside, *IGNORED_FILES, *KEPT]:
        write(f"nas/{name}")


@pytest.mark.parametrize("source", ["nas", "nas/**", "nas/**/*", "*"])
def test_bins_and_caches_are_skipped_and_each_is_counted_once(nas, source):
    assert set(found("picture", source)) == set(KEPT)
    assert found("ignored", source) == sorted(IGNORED_FOLDERS + IGNORED_FILES)


def test_a_pattern_for_pictures_skips_bins_too(nas):
    assert found("picture", "nas/**/*.jpg") == sorted(KEPT)
    assert found("ignored", "nas/**/*.jpg") == sorted(IGNORED_FOLDERS + IGNORED_FILES[:1])


def test_a_bin_or_a_file_in_it_is_read_when_it_is_named(nas):
    for source in ("nas/#recycle", "nas/#recycle/**/*.jpg", "**/#recycle/**/*.jpg"):
        assert found("picture", source) == ["#recycle/a.jpg", "#recycle/inner/b.jpg"]
    assert found("picture", "nas/.Trash-*") == [".Trash-1000/a.jpg", ".Trash-1000/inner/b.jpg"]
    for name in ("@eaDir/a.jpg", IGNORED_FILES[0]):
        assert found("picture", f"nas/{name}") == found("picture", listed=[f"nas/{name}"]) == [name]


def test_documents_are_found_by_their_content():
    write("nas/print.prn", b"\x1b%-12345X@PJL\r\n" * 20 + saved(noise(), "PDF"))
    write("nas/fax.001", saved(noise(), "TIFF"))
    write("nas/notes.txt", b"Every PDF starts with %PDF-1.4 or the like.")
    with tarfile.open("nas/old.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add("nas/print.prn")
    assert (found("picture", "nas"), found("other", "nas")) == (["fax.001", "print.prn"], ["notes.txt", "old.tar"])


def test_a_job_answers_each_tiff_page_and_each_raw_file(engine):
    write("nas/three.tif", tiff_of(*[(noise(seed=seed), {}) for seed in range(3)]))
    write("nas/one.tif", saved(noise(), "TIFF"))
    write("nas/photo.DNG", dng())
    rows = []
    run_folder(TASK, engine, "nas", on_row=rows.append, pages=[1, 3])
    assert sorted((Path(row["file"]).name, row["page"], row["pages"], row["width"], row["error"]) for row in rows) == [
        ("one.tif", None, None, noise().width, None),
        ("photo.DNG", None, None, 320, None),
        ("three.tif", 1, 3, noise().width, None),
        ("three.tif", 3, 3, noise().width, None),
    ]


def test_without_the_extra_raw_files_are_skipped_with_one_warning(monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    for name in ("a.NEF", "b.dng", "c.jpg"):
        write(f"nas/{name}")
    write("nas/d.raw", b"IIU\0")
    with pytest.warns(TaskWarning, match=r"pip install 'llm-lfm\[raw\]'") as warnings:
        assert found("other", "nas") == ["a.NEF", "b.dng", "d.raw"]
    assert len(warnings) == 1


@pytest.fixture
def insensitive_disk(monkeypatch):
    """Look names up as macOS does, in any case and any Unicode form. Gives the folders that were listed."""
    listdir, listed = os.listdir, []

    def stored(path):
        result = Path("/")
        for name in Path(path).absolute().parts[1:]:
            forms = {unicodedata.normalize("NFC", entry).lower(): entry for entry in listdir(result)}
            result /= forms.get(unicodedata.normalize("NFC", name).lower(), name)
        return result

    for call in (os.stat, os.lstat):
        monkeypatch.setattr(os, call.__name__, lambda path, call=call, **options: call(stored(path), **options))
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(stored(path)) or listdir(stored(path)))
    yield listed
    monkeypatch.undo()


@pytest.mark.skipif(sys.platform != "linux", reason="it imitates macOS on a disk that tells cases apart")
def test_a_file_has_one_uri_on_a_disk_that_ignores_case_and_unicode_form(tmp_path, request):
    write(name := "Photos/Cafe\u0301/A.jpg")
    listed = request.getfixturevalue("insensitive_disk")
    spellings = [name, "photos/caf\u00e9/a.JPG", "PHOTOS/CAF\u00c9/A.jpg"]
    files = InputFinder(recursive=True).files([], spellings * 5)
    assert {file.uri for file in files} == {(tmp_path / name).as_uri()}
    assert len(listed) == len(set(listed))
    assert [file.uri for file in InputFinder(recursive=True).files(["photos"], [])][-1] == UriResolver().uri_of(
        spellings[1]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a disk that tells cases apart")
def test_names_that_differ_only_in_case_are_different_files_on_linux():
    names = ["photos/a.jpg", "PHOTOS/a.jpg", "photos/A.JPG", "photos/\u00e9.jpg", "photos/e\u0301.jpg"]
    for name in names:
        write(name)
    assert len({UriResolver().uri_of(name) for name in [*names, "photos/A.jpg"]}) == 6
