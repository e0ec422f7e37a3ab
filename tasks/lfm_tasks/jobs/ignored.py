"""The bins, thumbnail caches and snapshots that systems and programs keep among a user's pictures."""

# ruff: noqa: PTH111, PTH112, PTH119 (pathlib is too slow for 100,000 names)
import glob
import os
import re
from collections.abc import Callable
from fnmatch import fnmatch, translate
from functools import cache
from pathlib import Path

# These are shell patterns, and case does not matter. One with a slash also names the parent folder. A name that a
# person might choose, such as "Trash" or "thumbnails", is never listed alone.
_FOLDERS = {
    "Synology": "@eaDir|#recycle|#snapshot|@sharesnap|@tmp|.SynologyWorkingDirectory",
    "QNAP": ".@*|@__thumb|@Recycle|@Recently-Snapshot|@Transcode|.streams|.qsync",
    "Other NAS boxes": "[#@]recycle[!a-z]*|[#@]recyclebin|Recycle Bin|@thumbnail|.wdmc|.wdphotos|trashbox|.webaxs*",
    "Samba and Netatalk": ".recycle*|.AppleDouble|.AppleDB|.AppleDesktop|Network Trash Folder",
    "Snapshots": ".snapshot|.snapshots|~snapshot|.zfs|.snap|Backups.backupdb|.MobileBackups",
    "Windows": "$RECYCLE.BIN|RECYCLER|System Volume Information|FOUND.[0-9][0-9][0-9]",
    "macOS": ".Trash|.Trashes|.Spotlight-V100|.fseventsd|.TemporaryItems|.DocumentRevisions-V100|__MACOSX|"
    "Library/Caches|iPod Photo Cache",
    "Linux desktops": ".Trash-*|share/Trash|.cache|.thumbnails|.thumbs|.sh_thumbnails|.xvpics|lost+found",
    "Android": ".thumbnail|.thumbcache*|.globalTrash|.trashBin*|.FilesByGoogleTrash|LOST.DIR",
    "File synchronisers": ".stversions|.stfolder|.sync|.SyncArchive|.dropbox.cache|.tmp.drive*|files_trashbin|"
    "files_versions|appdata_*/preview|.git",
    "Lightroom": "*.lrdata|*.lrcat-data|*.lrlibrary/previews",
    "Apple Photos": "*.photoslibrary/resources|*.photoslibrary/private|*.photoslibrary/scopes|"
    "*.photoslibrary/internal|*.photo*library/Thumbnails|*.photo*library/Previews|*.aplibrary/Thumbnails|"
    "*.aplibrary/Previews",
    "Other photo programs": ".dtrash|CaptureOne/Cache|*.cocatalog/Cache|.picasaoriginals|.photoprism|.ppstorage|"
    ".BridgeCache*",
}
_FILES = {
    "Android": ".trashed-*|.pending-*|.thumbdata*",
    "Cameras": "*.thm",
    "Windows": "AlbumArtSmall.jpg|AlbumArt_{*",
    "Syncthing": ".syncthing.*|~syncthing~*",
}


def _compile(table: dict[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(translate(name) for names in table.values() for name in names.split("|")), re.I)


_FOLDER, _FILE = _compile(_FOLDERS), _compile(_FILES)


def is_ignored_folder(parent: str, name: str) -> bool:
    # A star also matches a slash, so only a pair in which the parent alone does not match can count.
    return bool(_FOLDER.match(name) or (_FOLDER.match(f"{parent}/{name}") and not _FOLDER.match(parent)))


def is_ignored_file(name: str) -> bool:
    return bool(_FILE.match(name))


def ignored_matches(source: str) -> Callable[[str], str | None]:
    """Return a function that gives the bin or cache that a match lies in, unless the pattern itself names that."""
    if os.path.lexists(source) or os.path.lexists(source := os.path.expanduser(source)):
        return lambda path: None
    # A part such as "*" or "*.jpg" names nothing in particular, but "@eaDir" and ".Trash-*" do.
    named = [
        part
        for part in Path(source).parts
        if not glob.has_magic(part) or is_ignored_folder("", part) or is_ignored_file(part)
    ]

    def is_named(name: str) -> bool:
        return any(fnmatch(name, part) for part in named)

    @cache
    def ignored_folder(path: str) -> str | None:
        parent, name = os.path.split(path)
        if not name:
            return None
        is_ignored = is_ignored_folder(os.path.basename(parent), name) and not is_named(name)
        return ignored_folder(parent) or (path if is_ignored else None)

    def ignored(path: str) -> str | None:
        if os.path.isdir(path):
            return ignored_folder(path.rstrip(os.sep))
        folder, name = os.path.split(path)
        return ignored_folder(folder) or (path if is_ignored_file(name) and not is_named(name) else None)

    return ignored
