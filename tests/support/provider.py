"""A server on loopback that speaks OpenAI's chat API."""

import json
from contextlib import contextmanager

from .hub import Quiet, serving


class Provider(Quiet):
    """It keeps each request in the server's `bodies`, and gives its `replies` in turn. After the last it fails."""

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if not self.server.replies:
            return self.reply(b'{"error": {"message": "no credit"}}', 400, Content_Type="application/json")
        text = self.server.replies.pop(0)
        message = {"role": "assistant", "content": text.removesuffix("...")}
        choice = {"index": 0, "message": message, "finish_reason": "length" if text.endswith("...") else "stop"}
        usage = {"prompt_tokens": 11, "completion_tokens": 5, "total_tokens": 16}
        body = {
            "id": "1",
            "object": "chat.completion",
            "created": 1,
            "model": "far",
            "choices": [choice],
            "usage": usage,
        }
        return self.reply(json.dumps(body).encode(), Content_Type="application/json")


@contextmanager
def providing(user_folder, monkeypatch, handler=Provider):
    """Give llm the models `native`, which takes schemas, and `loose`. Yields their server."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with serving(handler) as server:
        server.bodies, server.replies = [], []
        models = [
            {
                "model_id": name,
                "model_name": "far",
                "api_base": server.url,
                "vision": True,
                "supports_schema": name == "native",
            }
            for name in ("native", "loose")
        ]
        user_folder.mkdir(exist_ok=True)
        (user_folder / "extra-openai-models.yaml").write_text(json.dumps(models))
        yield server
