"""The real `llm lfm serve`, on loopback, and its clients."""

import base64
import io
import json
import socket
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx
import ollama
import openai

from .cli import start


@dataclass
class Server:
    process: Popen
    address: str
    http: httpx.Client
    log_path: Path

    def openai(self, key="unused"):
        """The client checks every reply against the types that were generated from OpenAI's specification."""
        return openai.OpenAI(
            base_url=f"{self.address}/v1", api_key=key, max_retries=0, _strict_response_validation=True
        )

    def ollama(self, **settings):
        return ollama.Client(self.address, **settings)

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def log(self):
        return self.log_path.read_text()

    def loaded(self):
        return [model["model"] for model in self.http.get("/api/ps").json()["models"]]

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", httpx.URL(self.address).port), timeout=60)
        connection.sendall(data)
        return connection

    def send(self, path, **body):
        """Send a request, and return its socket with the reply unread."""
        text = json.dumps(body)
        return self.connect(f"{head(path, len(text))}{text}".encode())


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n\r\n"


@contextmanager
def serving(*arguments, env=None):
    with tempfile.TemporaryDirectory() as folder, (log_path := Path(folder, "log")).open("wb") as log:
        command = ["lfm", "serve", "--host", "127.0.0.1", "--port", 0, *arguments]
        with start(*command, env=env, stderr=log) as process:
            try:
                address = process.stdout.readline().decode().strip()
                assert address.startswith("http://127.0.0.1:"), log_path.read_text()
                with httpx.Client(base_url=address, timeout=300, trust_env=False) as http:
                    yield Server(process, address, http, log_path)
            finally:
                process.terminate()
                process.wait(60)
        assert process.returncode == 0 and '  File "' not in log_path.read_text(), log_path.read_text()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def encoded(picture, kind="JPEG"):
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data, kind="image/jpeg"):
    return f"data:{kind};base64,{in_base64(data)}"
