"""The functions that write each architecture's graphs, by part."""

from . import lfm2, llama

BUILDERS = {
    "lfm2": {"vision": lfm2.build_vision, "decoder": lfm2.build_decoder},
    "llama": {"vision": llama.build_vision, "decoder": llama.build_decoder},
}
