"""A model hub on the loopback interface, serving folders."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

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
    """The server's `repos` maps ids to folders. While its `stalling` is set, downloads of weights stop halfway."""

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requests.append((self.command, path))
        owner, name, _, _, *rest = [*path.removeprefix("/api/models").split("/")[1:], "", "", ""]
        if (folder := server.repos.get(f"{owner}/{name}")) is None:
            return self.reply(status=403)
        if path.startswith("/api/"):
            files = [file for file in sorted(folder.rglob("*")) if file.is_file()]
            listing = [
                {"type": "file", "oid": "0", "size": file.stat().st_size, "path": file.relative_to(folder).as_posix()}
                for file in files
            ]
            return self.reply(json.dumps(listing).encode())
        data = folder.joinpath(*rest).read_bytes()
        headers = {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X_Repo_Commit": server.revision}
        if server.stalling.is_set() and self.command == "GET" and path.endswith(".safetensors"):
            self.reply(data[: len(data) // 2], Content_Length=len(data), **headers)
            server.stalled.set()
            return self.rfile.read(1)
        return self.reply(data, **headers)

    do_HEAD = do_GET


@contextmanager
def hub(repos):
    with serving(Hub) as server:
        server.repos, server.requests, server.revision = repos, [], REVISION
        server.stalling, server.stalled = threading.Event(), threading.Event()
        yield server
