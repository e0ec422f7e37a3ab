"""Build an engine from a model's files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ..spec import ModelSpec
from .graphs.cpu_count import usable_cores
from .preparing import prepare
from .store.exports import with_settings

if TYPE_CHECKING:
    from .onnx_engine import OnnxEngine


def load_engine(
    spec: ModelSpec,
    threads: int | None,
    cache_bytes: int,
    vision: bool,
    grammars: bool,
    reload: Callable[[], "OnnxEngine"],
) -> "OnnxEngine":
    from .families import family_of
    from .graphs.loader import GraphLoader, LazyVision
    from .graphs.runtime import open_device
    from .graphs.trial import try_device

    device = open_device(spec.device)  # A missing or faulty device must fail before any download starts.
    if not spec.on_cpu:
        try_device(device)
    folder, manifest = prepare(spec)
    spec = with_settings(spec, manifest)
    family = family_of(folder, has_vision="vision" in (manifest.graphs or manifest.schemes) and not spec.text_only)
    graphs = GraphLoader(folder, manifest.graphs, family, threads or usable_cores(), device)
    # ONNX Runtime releases the GIL while it loads a graph, so the graphs load in a thread during the imports below.
    # They load in turn, because each uses every core, and holds its weights twice until it has repacked them all.
    with ThreadPoolExecutor(1) as pool:
        decoder, encoder = pool.submit(graphs.decoder), LazyVision(graphs)
        encoder_loading = pool.submit(encoder.open) if vision and family.has_vision else None

        from .generation.loaded_model import LoadedModel
        from .generation.memory_cache import MemoryCache
        from .onnx_engine import OnnxEngine
        from .processor import Processor

        processor = Processor(folder, spec, family)
        if grammars:
            processor.grammars  # noqa: B018 (built on first use)
        if encoder_loading:
            encoder_loading.result()
        model = LoadedModel(processor, encoder, decoder.result(), MemoryCache(cache_bytes))
        return OnnxEngine(spec, model, manifest, reload, graphs.threads or None)
