"""The functions that write each architecture's graphs, by part."""

from . import lfm2, lfm3, lfm3_vision, llama

BUILDERS = {
    "lfm2": {"vision": lfm2.build_vision, "decoder": lfm2.build_decoder},
    "lfm3": {"vision": lfm3_vision.build_vision, "decoder": lfm3.build_decoder},
    "llama": {"vision": llama.build_vision, "decoder": llama.build_decoder},
}
