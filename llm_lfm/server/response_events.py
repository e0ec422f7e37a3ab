"""Build a response of the Responses API, and the events that tell a streaming client of each change to it."""

import itertools
import time
import uuid
from collections.abc import Generator, Iterator

from lfm_tasks import Reasoning, Result, Stream, ToolCall

from .answering import extra_field, is_cut_short, logprobs_of
from .encoding import Json, dumps, server_sent_event
from .errors import HttpError
from .exchange import Exchange


class ResponseEvents:
    """`response` is complete once the events have been read to their end."""

    def __init__(self, response: Json, exchange: Exchange) -> None:
        self.response = response
        self._exchange = exchange
        self._numbers = itertools.count()
        self._open: Json | None = None  # The item whose text is being written.

    def of(self, stream: Stream) -> Generator[str, None, None]:
        with stream:
            pieces = stream.with_reasoning()
            first = list(itertools.islice(pieces, 1))  # Until it has come, an error can still have its own status.
            yield self._event("response.created", response=self.response)
            yield self._event("response.in_progress", response=self.response)
            for piece in itertools.chain(first, pieces):
                yield from self._write(piece)
        result = stream.result
        for piece in () if first else filter(None, (Reasoning(result.reasoning), result.text)):
            yield from self._write(piece)
        if not result.text and not result.tool_calls:
            yield from self._write("")
        status = "incomplete" if is_cut_short(result) else "completed"
        yield from self._close_item(status, logprobs_of(result))
        for call in result.tool_calls:
            yield from self._call(call)
        self.response |= {"status": status, "usage": _usage(result)} | extra_field(result, self._exchange)
        if is_cut_short(result):
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            self.response["completed_at"] = int(time.time())
        yield self._event(f"response.{status}", response=self.response)

    def failure(self, error: HttpError) -> str:
        """OpenAI's own client raises only if an event has the member "error"."""
        return self._event("error", code=error.code, message=str(error), param=error.field, **error.for_openai())

    def _write(self, piece: str) -> Iterator[str]:
        kind = "reasoning" if isinstance(piece, Reasoning) else "message"
        if not self._open or self._open["type"] != kind:
            yield from self._close_item("completed", [])
            yield from self._open_item(kind)
        assert self._open
        [part] = self._open["content"]
        part["text"] += piece
        yield self._text_event(f"{part['type']}.delta", delta=piece, **({"logprobs": []} if kind == "message" else {}))

    def _open_item(self, kind: str) -> Iterator[str]:
        item: Json = {"type": kind, "status": "in_progress", "content": []}
        part: Json = {"type": "reasoning_text", "text": ""}
        if kind == "message":
            item |= {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant"}
            part |= {"type": "output_text", "annotations": [], "logprobs": []}
        else:
            item |= {"id": f"rs_{uuid.uuid4().hex}", "summary": []}
        self._open = item
        self.response["output"].append(item)
        yield self._item_event("output_item.added", item=item)
        item["content"].append(part)
        yield self._text_event("content_part.added", part=part)

    def _close_item(self, status: str, logprobs: list[Json]) -> Iterator[str]:
        if item := self._open:
            [part] = item["content"]
            scores = {"logprobs": logprobs} if item["type"] == "message" else {}
            part |= scores
            item["status"] = status
            yield self._text_event(f"{part['type']}.done", text=part["text"], **scores)
            yield self._text_event("content_part.done", part=part)
            yield self._item_event("output_item.done", item=item)
            self._open = None

    def _call(self, call: ToolCall) -> Iterator[str]:
        item = {"id": f"fc_{uuid.uuid4().hex}", "type": "function_call", "call_id": call.id, "name": call.name}
        self.response["output"].append(item)
        yield self._item_event("output_item.added", item=item | {"arguments": "", "status": "in_progress"})
        item |= {"arguments": dumps(call.arguments), "status": "completed"}
        yield self._item_event("function_call_arguments.delta", item_id=item["id"], delta=item["arguments"])
        yield self._item_event(
            "function_call_arguments.done", item_id=item["id"], name=call.name, arguments=item["arguments"]
        )
        yield self._item_event("output_item.done", item=item)

    def _text_event(self, name: str, **members: object) -> str:
        return self._item_event(name, item_id=self.response["output"][-1]["id"], content_index=0, **members)

    def _item_event(self, name: str, /, **members: object) -> str:
        return self._event(f"response.{name}", output_index=len(self.response["output"]) - 1, **members)

    def _event(self, name: str, /, **members: object) -> str:
        return server_sent_event({"type": name, "sequence_number": next(self._numbers), **members}, name)


def _usage(result: Result) -> Json:
    usage = result.usage
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
