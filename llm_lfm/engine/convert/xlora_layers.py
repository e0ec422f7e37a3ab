"""Write an X-LoRA into a decoder's graph, which then holds the decoder's layers twice.

The first pass weighs every adapter alike. The classifier turns its hidden states into each token's scalings, and the
second pass weighs the adapters by those. Each pass has its own attention and convolution state, but both use one copy
of the weights.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats
from .graph import Value
from .layers import Layers, ValueBuilder, unscaled
from .xlora import XLora

MASKED = -1e30


class XLoraLayers(Layers):
    passes = 2

    def __init__(self, xlora: XLora, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.graph.shares_weights = True
        self._xlora = xlora
        self._scalings: Callable[[], Value] | None = None  # [tokens, rows * adapters]. The first pass has none.

    def run_passes(self, stack: Callable[[], ValueBuilder], current_rows: Callable[[Value], Value]) -> ValueBuilder:
        # Both passes are rounded to suit the second one's inputs, so that their weights come out the same.
        options, self.options = self.options, replace(self.options, record_rms=False, record_inputs=False)
        scalings = self._classify(unscaled(stack()))
        self.options, self._scalings = options, lambda: current_rows(scalings)
        return stack()

    def _classify(self, x: Value) -> Value:
        graph, xlora, count = self.graph, self._xlora, len(self._xlora.adapters)
        for number, layer in enumerate(xlora.classifier):
            x = graph.op("Relu", x) if number and xlora.has_relu else x
            x = graph.add(graph.op("MatMul", x, graph.constant(layer.weight.T)), graph.constant(layer.bias))
        x, zero = graph.reshape(x, -1, count), graph.constant(np.array(0, np.float32))
        if xlora.softmax_temperature:
            x = graph.op("Softmax", graph.op("Div", x, graph.constant(np.array(xlora.softmax_temperature, np.float32))))
        if xlora.top_k:
            best, places = graph.node("TopK", [x, graph.integers([xlora.top_k])], [None, None])
            x = graph.op("ScatterElements", graph.mul(x, zero), places, best, axis=1)
        if xlora.has_top_k_softmax:
            is_off = graph.op("Equal", x, zero)
            x = graph.op("Softmax", graph.op("Where", is_off, graph.constant(np.array(MASKED, np.float32)), x))
            x = graph.op("Where", is_off, zero, x)
        return graph.reshape(x, -1, len(xlora.classifier[-1].bias))

    def _adapt(
        self, results: list[Value], x: Value, outputs: Mapping[str, int], balance: Floats, divisors: Floats | None
    ) -> list[Value]:
        """All the adapters of these layers are computed together, as two thin products in fp32."""
        graph, xlora = self.graph, self._xlora
        downs, ups, columns, total, start = [], [], [], sum(outputs.values()), 0
        for name, size in outputs.items():
            for number, updates in enumerate(xlora.adapters):
                if update := updates.get(name):
                    down, up = update.matrices()
                    downs.append(down * balance)
                    ups.append(np.pad(up * np.float32(xlora.global_weight), ((start, total - start - size), (0, 0))))
                    columns += [xlora.rows[name] * len(xlora.adapters) + number] * len(down)
            start += size
        if not downs or not (self._scalings or xlora.first_scalings.any()):
            return results
        up = np.concatenate(ups, axis=1)
        if divisors is not None:
            up[-len(divisors) :] /= divisors[:, None]
        if self._scalings:
            scalings = graph.op("Gather", self._scalings(), graph.integers(columns), axis=1)
        else:
            scalings = graph.constant(xlora.first_scalings[np.array(columns) % len(xlora.adapters)])
        low = graph.mul(graph.op("MatMul", x, graph.constant(np.concatenate(downs).T)), scalings)
        [joined] = results  # A decoder's layers that share an input are always one product.
        return [graph.add(joined, graph.op("MatMul", low, graph.constant(up.T)))]
