"""The command, and its server's guards, over plain HTTP."""

import http.client
import io
import json
import shutil
import signal
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import PIL.Image
import pytest

from lfm_tasks import ImageError
from lfm_tasks.media import ocr
from lfm_tasks.review import app, pictures
from support import noise
from support.jobs import command
from support.reviewing import by_name, serving, write_rows


class Client:
    def __init__(self, address):
        self.host, self.prefix = urlsplit(address)[1:3]

    def send(self, path, body=None, **headers):
        """A path that starts with a slash is sent without the token. A header that is None is left out."""
        usual = {"Origin": f"http://{self.host}", "Content-Type": "application/json"} if body is not None else {}
        headers = {name: text for name, text in (usual | headers).items() if text is not None}
        data = json.dumps(body) if isinstance(body, dict) else body
        connection = http.client.HTTPConnection(self.host, timeout=60)
        target = path if path.startswith("/") else self.prefix + path
        connection.request("GET" if body is None else "POST", target, data, headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def json(self, path, body=None):
        return json.loads(self.send(path, body).body)

    def row(self, name):
        return self.json(f"rows?status=all&words={name}")["rows"][0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def client(invoice_rows, photo_rows, folder):
    own = folder / "own.png"
    shutil.copy(photo_rows[0]["file"], own)
    (folder / "secret.txt").write_text("private")
    extra = [photo_rows[0] | {"file": path.name, "uri": path.as_uri()} for path in (own, folder / "secret.txt")]
    with serving(write_rows(folder / "out.jsonl", [*invoice_rows, *extra])) as process:
        yield Client(process.address)


def change_of(row, **fields):
    return {"changes": [{"id": row["id"], "revision": row["revision"], "fields": fields}]}


def test_every_address_needs_the_whole_token(client):
    row, token = client.row("a.pdf"), client.prefix.strip("/")
    paths = ["", "static/main.js", "progress", "rows", f"rows/{row['id']}/pages/1", f"rows/{row['id']}/pages/1/words"]
    assert {client.send(path).status for path in paths} == {200}
    for prefix in ("/", f"/{token[:-1]}/", f"/{token}x/", f"/{token.swapcase()}/", "/%C3%A9%FF/", f"/x/{token}/"):
        refusals = [client.send(prefix + path) for path in paths] + [
            client.send(f"{prefix}save", change_of(row, tax=1))
        ]
        assert {(refusal.status, token.encode() in refusal.body) for refusal in refusals} == {(403, False)}
    assert client.row("a.pdf") == row


def test_another_host_or_origin_is_refused_even_with_the_token(client):
    row, port = client.row("a.pdf"), client.host.partition(":")[2]
    assert client.send("progress", Host=f"localhost:{port}").status == 200
    for host in (f"example.test:{port}", "127.0.0.1", "127.0.0.1:1", f"127.0.0.1:{port}.example.test", ""):
        assert client.send("progress", Host=host).status == 403
    for origin in ("http://example.test", "http://127.0.0.1:1", "null", f"https://{client.host}"):
        assert client.send("progress", Origin=origin).status == 403
        assert client.send("save", change_of(row, tax=1), Origin=origin).status == 403
    assert client.send("save", change_of(row, tax=1), Origin=None).status == 403
    assert client.send("save", change_of(row, tax=1), **{"Content-Type": "text/plain"}).status == 415
    assert client.row("a.pdf") == row


def test_every_response_is_locked_down_and_sets_no_cookie(client):
    for path in ("", "progress", "nothing", "/"):
        headers = client.send(path).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (headers["Referrer-Policy"], headers["X-Content-Type-Options"]) == ("no-referrer", "nosniff")
        assert "Set-Cookie" not in headers and "Access-Control-Allow-Origin" not in headers


def test_only_pictures_of_the_rows_files_are_served(client, folder):
    for path in ("static/../app.py", "static/..%2Fapp.py", "static/app.py", "rows/..%2Fout.jsonl/pages/1", "out.jsonl"):
        assert client.send(path).status == 404
    page = f"rows/{client.row('a.pdf')['id']}/pages"
    large, small = (PIL.Image.open(io.BytesIO(client.send(f"{page}/2{size}").body)) for size in ("", "/thumbnail"))
    assert (large.format, large.height, small.height) == ("JPEG", 2048, 480)
    assert [client.send(f"{page}/{number}").status for number in (0, 3)] == [410, 410]
    refusal = client.send(f"rows/{client.row('secret.txt')['id']}/pages/1")
    assert refusal.status == 410 and b"private" not in refusal.body


def test_a_file_that_changed_or_is_missing_is_named_and_not_shown(client, folder):
    page = f"rows/{client.row('own.png')['id']}/pages/1"
    assert client.send(page).status == 200
    noise(seed=99).save(folder / "own.png")
    assert "own.png has changed" in client.json(page)["error"]
    (folder / "own.png").unlink()
    assert "own.png is missing" in client.json(page)["error"]


def test_a_bad_request_says_why_and_changes_nothing(client):
    row = client.row("b.pdf")
    for body in (b"", b"{", b"[" * 100_000, b"\xff", {"changes": []}, {"changes": [{"id": 1}]}):
        assert client.send("save", body).status == 400
    assert client.send("save", iter([b" " * app.MAX_BODY_BYTES, b"{}"])).status == 413
    assert [client.send(path).status for path in ("rows?status=odd", "rows?after=odd", "rows/odd")] == [400, 400, 404]
    assert client.send("undo", {"undo": ["odd"]}).status == 400
    assert client.send("save", change_of(row | {"revision": "old"}, total="1")).status == 409
    refusal = client.json("save", change_of(row, total="much"))
    assert refusal == {"error": "'much' is not a number", "id": row["id"], "field": "total"}
    assert client.row("b.pdf") == row


def test_a_printed_word_knows_the_amount_or_date_that_it_is_part_of(client):
    pages = f"rows/{client.row('a.pdf')['id']}/pages"
    words = {word["text"]: word for number in (1, 2) for word in client.json(f"{pages}/{number}/words")["words"]}
    assert (words["Mai"]["date"], words["2.500"]["number"]) == ("2024-05-07", "2500")
    assert words["Lampe"].keys() == {"text", "box", "line", "cell"}


def test_without_ocr_a_pdf_still_has_words_and_a_photo_names_the_extra(invoice_rows, photo_rows, monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    assert pictures.printed_words(invoice_rows[0], 1)[0]["text"] == "A-Werk"
    with pytest.raises(ImageError, match=r"install OCR: pip install 'llm-lfm\[ocr\]'"):
        pictures.printed_words(photo_rows[0], 1)


def test_the_command_names_a_missing_file_a_foreign_one_and_a_taken_port(photos, tmp_path):
    assert "does not exist" in command("review", str(tmp_path / "none.csv"), code=1)
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    assert "not a results file" in command("review", str(tmp_path / "other.csv"), code=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}: another program is using it" in command("review", str(photos), "--port", port, code=1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a shell")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_the_command_opens_the_browser_and_stops_cleanly(photos, tmp_path, ending):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "opened $1"\n')
    browser.chmod(0o755)
    with serving(photos, env={"BROWSER": str(browser)}) as process:
        assert process.stdout.readline().decode() == f"opened {process.address}\n"
        client = Client(process.address)
        assert client.send("save", change_of(client.row("0.png"), **{"": "dog"})).status == 200
        process.send_signal(ending)
        assert process.wait(60) == 0
    assert by_name(photos)["0"]["value"] == "dog" and len(Path(photos).read_text().splitlines()) == 8
