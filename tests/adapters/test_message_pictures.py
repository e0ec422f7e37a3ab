"""A picture in a message is shown to the model, or else the message is refused."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from llm import Attachment, get_model, parts

from langchain_lfm import ChatLFM, image_block
from lfm_tasks import ImageError, RequestError
from lfm_tasks.hosted import encode_for_provider
from support import noise, picture

BYTES = encode_for_provider(picture())[0]
BLOCK = image_block(BYTES)
BASE64 = BLOCK["base64"]
URL = f"data:image/jpeg;base64,{BASE64}"
OPENAI = {"type": "image_url", "image_url": {"url": URL}}


def user(content="Hi", **keys):
    return {"role": "user", "content": content, **keys}


def pictures_seen(model, message):
    return ChatLFM(model=model, max_tokens=1).invoke([message, user()]).response_metadata["images"]


@pytest.mark.parametrize(
    ("message", "count"),
    [
        (user(images=[BASE64, BYTES, URL, noise(), OPENAI]), 5),
        (user([BLOCK], image=URL, source="a.jpg"), 2),
        (user(images=[], profile="me", name="Ann"), 0),
        (user(image="", metadata={"source": "docs/report.pdf", "page": 1}), 0),
        (user([{"type": "text-plain", "text": "Hi", "mime_type": "text/plain", "title": "report.pdf"}]), 0),
        (HumanMessage("Hi", images=[BASE64]), 1),
        (HumanMessage("Hi", additional_kwargs={"image_url": {"url": URL}}), 1),
        (user([{"type": "text", "text": "Hi", "image": URL}]), 1),
        (user([{"type": "tool_result", "content": [{"type": "text", "text": "Hi", "images": [URL]}]}]), 1),
        ({"role": "tool", "tool_call_id": "1", "content": "Done", "images": [BASE64]}, 1),
        (AIMessage([OPENAI], response_metadata={"model_provider": "groq"}), 1),
    ],
)
def test_a_picture_whose_meaning_is_clear_is_shown(tiny, message, count):
    assert pictures_seen(tiny, message) == count


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (user(images=["a.jpg"]), "reading is off"),
        (user(attachments=[{"url": URL}]), "under 'attachments'"),
        (user([BLOCK], second=noise()), "under 'second'"),
        (user(scan="a.jpg"), "under 'scan'"),
        (user(scan="a.NEF"), "under 'scan'"),
        (user(source=URL), "under 'source'"),
        (user([{"type": "picture", "data": BASE64}]), "not 'picture'"),
        (ToolMessage(noise(), tool_call_id="1"), "turned into text"),
        (ToolMessage(BLOCK, tool_call_id="1"), "turned into text"),
    ],
)
def test_any_other_picture_is_an_error(tiny, message, words):
    with pytest.raises((RequestError, ImageError), match=words):
        pictures_seen(tiny, message)


def test_a_new_system_prompt_does_not_drop_the_old_ones_picture(tiny):
    system = parts.Message(role="system", parts=[parts.AttachmentPart(attachment=Attachment(content=BYTES))])
    response = get_model(tiny).prompt("Hi", system="Be brief.", messages=[system], max_tokens=1)
    assert response.json()["images"] == 1
