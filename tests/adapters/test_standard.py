"""LangChain's own test suites, offline, on real SmolVLM weights."""

import importlib
import io

import httpx
import pytest
from langchain_core.load import dumpd, load
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from langchain_lfm import ChatLFM
from support import noise

pytestmark = pytest.mark.filterwarnings("ignore::lfm_tasks.TaskWarning")
# The four tests with this mark would pass or fail by luck, so they are not run.
needs_judgement = pytest.mark.xfail(run=False, reason="SmolVLM-256M was not trained to choose a tool or fill one in.")


class TestUnit(ChatModelUnitTests):
    chat_model_class = ChatLFM
    chat_model_params = {"model": "smolvlm"}  # noqa: RUF012
    model_override_value = "smolvlm-500m"

    @pytest.fixture(autouse=True)
    def trusted(self, monkeypatch):
        """Add ChatLFM to LangChain's list of trusted classes, because the suite loads only classes on that list.

        Users pass `allowed_objects` instead, as the next test does.
        """
        module = importlib.import_module("langchain_core.load.load")
        monkeypatch.setitem(
            module.ALL_SERIALIZABLE_MAPPINGS, ("langchain_lfm", "ChatLFM"), ("langchain_lfm", "ChatLFM")
        )
        monkeypatch.setattr(module, "_default_class_paths_cache", {})


def test_it_loads_as_the_manual_says():
    chat = ChatLFM(model="smolvlm", stop=["a"], detail="low")
    assert load(dumpd(chat), allowed_objects=[ChatLFM], valid_namespaces=["langchain_lfm"]) == chat


class TestIntegration(ChatModelIntegrationTests):
    chat_model_class = ChatLFM
    chat_model_params = {"model": "smolvlm", "detail": "low", "max_tokens": 120, "on_length": "close"}  # noqa: RUF012
    model_override_value = "HuggingFaceTB/SmolVLM-256M-Instruct"
    supports_image_inputs = supports_image_tool_message = supports_anthropic_inputs = True
    supports_pdf_inputs = supports_pdf_tool_message = supports_json_mode = True
    supported_usage_metadata_details = {"invoke": ["cache_read_input"], "stream": ["cache_read_input"]}  # noqa: RUF012

    @pytest.fixture(autouse=True)
    def local_downloads(self, monkeypatch):
        """The suite tries to download a sample picture and a PDF, so give it generated ones instead."""

        def get(url, **options):
            noise().save(file := io.BytesIO(), "PDF" if url.endswith(".pdf") else "PNG")
            return httpx.Response(200, content=file.getvalue(), request=httpx.Request("GET", url))

        monkeypatch.setattr(httpx, "get", get)

    def invoke_with_cache_read_input(self, *, stream=False):
        chat = ChatLFM(model="smolvlm", max_tokens=3)
        chat.invoke("Say hello.")
        first, *rest = chat.stream("Say hello.") if stream else [chat.invoke("Say hello.")]
        return sum(rest, first)

    @needs_judgement
    def test_tool_calling(self, model):
        super().test_tool_calling(model)

    @needs_judgement
    async def test_tool_calling_async(self, model):
        await super().test_tool_calling_async(model)

    @needs_judgement
    def test_agent_loop(self, model):
        super().test_agent_loop(model)

    @needs_judgement
    def test_unicode_tool_call_integration(self, model):
        super().test_unicode_tool_call_integration(model)
