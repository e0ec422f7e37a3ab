"""The two files that the converter writes beside a decoder graph: its config and its embedding table."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from lfm_tasks.errors import ModelError, first_line

from ...arrays import Floats, Integers
from ...config_files import config_errors, read_json
from ...families.base import Family

DECODER_CONFIG_FILE = "decoder.json"
EMBEDDINGS_FILE = "embeddings.npy"
SLIDING_PREFIX = "sliding_"  # It starts the names of the graph's inputs for sliding-window attention.


@dataclass(frozen=True, slots=True, kw_only=True)
class DecoderConfig:
    attention_layers: int
    key_value_heads: int
    rotary_frequencies: list[float]
    convolution_layers: int
    convolution_memory: int  # How many earlier inputs a convolution sees.
    tail_convolutions: int  # How many convolution layers follow the last attention layer.
    cheap_tokens: int = 1  # A step with this many tokens costs little more than a step with one.
    is_portable: bool = False
    window_tokens: int = (
        0  # How many tokens a sliding-window layer sees, counting the token itself. 0 if there is none.
    )
    sliding_layers: list[int] = field(default_factory=list)  # Their numbers among the attention layers.
    sliding_frequencies: list[float] = field(default_factory=list)  # Their rotary frequencies.

    @classmethod
    def read(cls, folder: Path) -> Self:
        with config_errors(folder / DECODER_CONFIG_FILE):
            return cls(**read_json(folder / DECODER_CONFIG_FILE))

    def write(self, folder: Path) -> None:
        settings = asdict(self)
        if not self.window_tokens:  # Earlier releases refuse keys that they do not know.
            del settings["window_tokens"], settings["sliding_layers"], settings["sliding_frequencies"]
        (folder / DECODER_CONFIG_FILE).write_text(json.dumps(settings), encoding="utf-8")

    @property
    def head_size(self) -> int:
        return 2 * len(self.rotary_frequencies)

    @property
    def frequencies(self) -> dict[str, Floats]:
        """The rotary frequencies of each kind of attention, by the prefix of that kind's inputs."""
        sliding = {SLIDING_PREFIX: self.sliding_frequencies} if self.window_tokens else {}
        return {
            prefix: np.array(values, np.float32) for prefix, values in ({"": self.rotary_frequencies} | sliding).items()
        }

    @property
    def tail_reach(self) -> int:
        return self.convolution_memory * self.tail_convolutions


class Embeddings:
    """The embedding table. It stays on disk, because a prompt needs few of its rows."""

    def __init__(self, folder: Path, family: Family) -> None:
        try:
            self._table = np.load(folder / EMBEDDINGS_FILE, mmap_mode="r", allow_pickle=False).view(np.ndarray)
        except (OSError, ValueError, EOFError) as error:
            raise ModelError(f"{folder / EMBEDDINGS_FILE} is damaged ({first_line(error)}). Fetch it again.") from None
        if self._table.shape != (family.vocabulary_size, family.width):
            raise ModelError(f"{EMBEDDINGS_FILE} has shape {self._table.shape}, which config.json does not describe.")

    def rows(self, tokens: Integers | Sequence[int]) -> Floats:
        rows = self._table.take(tokens, axis=0)
        if rows.dtype == np.uint16:  # bfloat16 is the upper half of a float32.
            return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32)  # type: ignore[no-any-return]
        return rows.astype(np.float32, copy=False)  # type: ignore[no-any-return]
