"""Let rows follow their files to new names, so that no picture is counted twice."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..outputs import rows
from ..outputs.index import ResultIndex
from ..outputs.rows import path_of, sha256_at
from .drives import drive_of, has_files, missing_drive
from .inputs import InputFile
from .row_writer import RowWriter
from .uris import UriResolver

# `departed` has the files whose rows may describe content that is now elsewhere. `arrived` has their new URIs.
_SCHEMA = """
create table departed (uri, sha256, size, name, file, missing_drive, primary key (uri, sha256));
create index departed_by_size on departed (size);
create index departed_by_content on departed (sha256, name);
create table arrived (uri, sha256, primary key (uri, sha256));
"""
_SAME_SIZE = """select distinct uri, sha256, size, mtime_ns, file, drive from rows
where sha256 notnull and exists (select 1 from todo where size = rows.size and uri != rows.uri)"""
_UNSEEN_TWINS = """select distinct old.uri, old.sha256, old.drive from rows old where uri not in (select uri from seen)
and exists (select 1 from rows new join seen using (uri) where new.sha256 = old.sha256)"""


@dataclass
class Moves:
    """It reads the scanner's tables `seen` and `todo`."""

    index: ResultIndex
    writer: RowWriter

    def __post_init__(self) -> None:
        self._scratch = self.index.scratch
        self._scratch.executescript(_SCHEMA)

    def follow(self, files: Iterable[InputFile]) -> None:
        """Give each of these files the rows of a file that had its content, and has it no more."""
        self._uris = UriResolver()
        self._find_departed()
        if self._scratch.execute("select 1 from departed").fetchone():
            self.index.move(filter(None, map(self._move_to, files)))
            for row in self.index.rows("(uri, sha256) in (select * from arrived)"):
                self.writer.count_moved(row)

    def delete_twins(self) -> None:
        """Delete the rows of a file that is gone, if a file of this run has rows for the same content."""
        if not self._scratch.execute("select 1 from rows where uri not in (select uri from seen)").fetchone():
            return
        self.index.index_by_content()
        for uri, sha256, drive in self._scratch.execute(_UNSEEN_TWINS).fetchall():
            # A folder that is missing or empty may be on a drive that we do not know to be one.
            if _state(uri) == "gone" and has_files(path_of(uri).parent) and not missing_drive(uri, drive):
                for row in list(self.index.rows("uri = ? and +sha256 = ?", uri, sha256)):
                    self._merge_into_twin(row)

    def _merge_into_twin(self, row: rows.Row) -> None:
        where = "sha256 = ? and page = ? and task = ? and failed <= ? and uri in (select uri from seen)"
        found = self.index.rows(where, row["sha256"], row["page"] or 0, row["task"], bool(row["model_error"]))
        if twin := next(found, None):
            # Copies count once in the audit sample, so the twin is in it if either row was.
            audit = twin["audit"] or row["audit"]
            own, theirs = (rows.review_of(one) | {"audit": audit} for one in (row, twin))
            kept = theirs if twin["corrections"] or twin["columns"] else own
            if kept != rows.review_of(twin):
                self.index.update(twin, kept)
            is_passed_on = kept == own or not (row["corrections"] or row["columns"])
            self.index.update(row, {"audit": False} | ({"corrections": {}, "columns": {}} if is_passed_on else {}))
            self.index.delete(row["uri"], row["task"], row["page"], f"The file is gone; {twin['file']} is the same.")

    def _find_departed(self) -> None:
        self._scratch.executescript("delete from departed; delete from arrived;")
        for uri, sha256, size, mtime_ns, file, drive in self._scratch.execute(_SAME_SIZE):
            state = _state(uri)
            if state != (size, mtime_ns) or self._current_uri(uri) != uri:
                values = (uri, sha256, size, uri.rpartition("/")[2], file, missing_drive(uri, drive))
                self._scratch.execute("insert or ignore into departed values (?, ?, ?, ?, ?, ?)", values)

    def _current_uri(self, uri: str) -> str:
        """A path has another URI if its folder has become a link, or if it was typed in another case."""
        return self._uris.uri_of(os.fspath(path_of(uri)))

    def _move_to(self, file: InputFile) -> tuple[str, str, dict[str, Any]] | None:
        query = "select 1 from departed where size = ? and uri != ?"
        if not self._scratch.execute(query, [file.size, file.uri]).fetchone() or not (sha256 := sha256_at(file.uri)):
            return None
        if any(row.sha256 == sha256 for row in self.index.states(file.uri)):
            return None
        for uri in self._earlier_uris(file, sha256):
            self._scratch.execute("delete from departed where uri = ? and sha256 = ?", [uri, sha256])
            if _state(uri) == "gone":  # A watched file may come back under that name.
                self._scratch.execute("delete from seen where uri = ?", [uri])
            self._scratch.execute("insert into arrived values (?, ?)", [file.uri, sha256])
            keys = {"file": file.name, "uri": file.uri, "size": file.size, "mtime_ns": file.mtime_ns}
            return uri, sha256, keys | {"drive": drive_of(file.uri)}
        return None

    def _earlier_uris(self, file: InputFile, sha256: str) -> Iterator[str]:
        """Among several files with one content, the one with the same name is the likeliest."""
        query, name = "select uri, file, missing_drive from departed where sha256 = ?", file.uri.rpartition("/")[2]
        for more, values in ((" and name = ?", [sha256, name]), (" and name != ?", [sha256, name])):
            for uri, given, drive in self._scratch.execute(query + more, values):
                if drive:  # The file is probably still on it, unless the drive or the folder has a new place.
                    below_drive = os.fspath(path_of(uri)).removeprefix(drive).lstrip(os.sep)
                    has_moved = given == file.name or path_of(file.uri) == Path(drive_of(file.uri), below_drive)
                else:
                    is_same_file = self._current_uri(uri) == file.uri
                    has_moved = is_same_file or _state(uri) == "gone" or sha256_at(uri) not in (sha256, None)
                if has_moved:
                    yield uri


def _state(uri: str) -> tuple[int, int] | str:
    try:
        info = path_of(uri).stat()
    except (FileNotFoundError, NotADirectoryError):
        return "gone"
    except (OSError, ValueError):
        return "unreadable"
    return info.st_size, info.st_mtime_ns
