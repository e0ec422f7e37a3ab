"""The routes that describe the server and its models. None of them loads or downloads a model."""

import hashlib
import importlib.metadata
from datetime import UTC, datetime, timedelta

from pydantic import AliasChoices, Field

from .. import roster
from ..engine.model_info import model_info
from ..engine.store import entries
from ..spec import ModelSpec
from .bodies import Body
from .encoding import Json
from .exchange import Exchange

OLLAMA_VERSION = "0.12.11"  # Clients choose features by it. This release of Ollama added logprobs.
MAX_EXPIRY_SECONDS = 100 * 365 * 86_400  # Ollama too reports "never" as a distant date.


class ShowBody(Body):
    model: str = Field(validation_alias=AliasChoices("model", "name"))


def health(exchange: Exchange) -> Json:
    return {"status": "ok"}


def version(exchange: Exchange) -> Json:
    return {"version": OLLAMA_VERSION, "llm_lfm": importlib.metadata.version("llm-lfm")}


def openai_models(exchange: Exchange) -> Json:
    return {"object": "list", "data": list(map(_openai_entry, exchange.models.specs().values()))}


def openai_model(exchange: Exchange) -> Json:
    return _openai_entry(exchange.find_model(exchange.path_parameters["name"]))


def ollama_tags(exchange: Exchange) -> Json:
    return {"models": list(map(_ollama_entry, exchange.models.specs().values()))}


def ollama_running(exchange: Exchange) -> Json:
    running = []
    for model in exchange.models.loaded():
        expiry = datetime.now(UTC) + timedelta(seconds=min(model.seconds_left, MAX_EXPIRY_SECONDS))
        memory = {"size": model.size_bytes, "size_vram": 0 if model.spec.on_cpu else model.size_bytes}
        context = {"context_length": model_info(model.spec).context_tokens}
        running.append(_ollama_entry(model.spec) | memory | context | {"expires_at": expiry.isoformat()})
    return {"models": running}


def ollama_show(exchange: Exchange) -> Json:
    spec = exchange.find_model(ShowBody.of(exchange).model)
    info, entry = model_info(spec), _ollama_entry(spec)
    family = entry["details"]["family"]
    can = {"completion": True, "tools": True, "vision": info.has_vision, "thinking": info.architecture == "lfm3"}
    facts = {"general.architecture": family, f"{family}.context_length": info.context_tokens}
    return {
        "modified_at": entry["modified_at"],
        "details": entry["details"],
        "model_info": {name: fact for name, fact in facts.items() if fact},
        "capabilities": [name for name, has in can.items() if has],
        "license": roster.LICENCES.get(spec.source, ""),
        "modelfile": "",
        "parameters": "",
        "template": "",
    }


def _openai_entry(spec: ModelSpec) -> Json:
    created, context_tokens = int(_stored_at(spec).timestamp()), model_info(spec).context_tokens
    return {
        "id": spec.name,
        "object": "model",
        "created": created,
        "owned_by": "llm-lfm",
        "max_model_len": context_tokens,
    }


def _ollama_entry(spec: ModelSpec) -> Json:
    folder, family = entries.entry_of(spec), model_info(spec).architecture or "unknown"
    manifest = entries.read_manifest(folder)
    return {
        "name": spec.name,
        "model": spec.name,
        "modified_at": _stored_at(spec).isoformat(),
        "size": entries.size_of(folder) if manifest else 0,
        "digest": hashlib.sha256(f"{folder.name} {manifest.revision if manifest else ''}".encode()).hexdigest(),
        "details": {
            "parent_model": "",
            "format": "onnx",
            "family": family,
            "families": [family],
            "parameter_size": "",
            "quantization_level": manifest.precision if manifest else spec.wanted_precision,
        },
    }


def _stored_at(spec: ModelSpec) -> datetime:
    """A model that is not in the store gets the start of 1970."""
    folder = entries.entry_of(spec)
    return datetime.fromtimestamp(folder.stat().st_mtime if folder.is_dir() else 0, UTC)
