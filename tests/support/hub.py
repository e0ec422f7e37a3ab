"""A model hub on the loopback interface, serving folders."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REVISION = "a" * 40


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def serving(handler):
    """Yields the server, with its address as `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Hub(Quiet):
    """The server's `repos` maps ids to folders. Its `faults` maps a stage to a function that answers for the hub.

    The stages are "listing", "lookup" (the HEAD request for weights) and "download" (the GET request for them). The
    function is given the handler, on which `data` is the whole file and `answer` gives the hub's usual answer.
    """

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((self.command, path))
        owner, name, _, _, *rest = [*path.removeprefix("/api/models").split("/")[1:], "", "", ""]
        if (folder := server.repos.get(f"{owner}/{name}")) is None:
            return self.reply(status=403)
        if path.startswith("/api/"):
            stage, self.answer = "listing", lambda: self.send_listing(folder)
        elif folder.joinpath(*rest).is_file():
            stage = {"HEAD": "lookup", "GET": "download"}[self.command] if path.endswith(".safetensors") else None
            self.data, self.answer = folder.joinpath(*rest).read_bytes(), self.send_file
            self.about = {"ETag": f'"{hashlib.sha256(self.data).hexdigest()}"', "X_Repo_Commit": server.revision}
        else:
            return self.reply(status=404, X_Error_Code="EntryNotFound")
        with suppress(ConnectionError):
            server.faults[stage](self) if stage in server.faults else self.answer()

    do_HEAD = do_GET

    def send_listing(self, folder):
        """The listing comes in pages of three files, each with a link to the next."""
        files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
        start = int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0])
        page = [
            {"type": "file", "oid": "0", "size": file.stat().st_size, "path": file.relative_to(folder).as_posix()}
            for file in files[start : start + 3]
        ]
        link = f'<{self.server.url}{urlsplit(self.path).path}?cursor={start + 3}>; rel="next"'
        self.reply(json.dumps(page).encode(), **({"Link": link} if files[start + 3 :] else {}))

    def send_file(self, stop=None):
        """Send the range that was asked for. With `stop`, promise all of it, but send nothing past that position."""
        start, size = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-")), len(self.data)
        ranged = {"Content_Range": f"bytes {start}-{size - 1}/{size}"} if start else {}
        self.reply(self.data[start:stop], 206 if start else 200, Content_Length=size - start, **self.about, **ranged)


def stall(handler):
    """Send nothing more, until the client hangs up."""
    handler.server.stalled.set()
    handler.rfile.read(1)


def stall_halfway(handler):
    handler.send_file(stop=len(handler.data) // 2)
    stall(handler)


@contextmanager
def hub(repos):
    with serving(Hub) as server:
        server.repos, server.requests, server.revision = repos, [], REVISION
        server.faults, server.stalled = {}, threading.Event()
        yield server


def use_in_this_process(server, cache, monkeypatch):
    """The hub's library has already read the environment, so change what it made from that."""
    from huggingface_hub import constants, hf_api

    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
