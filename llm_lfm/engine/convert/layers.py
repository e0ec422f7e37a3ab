"""Layers whose weights come from a checkpoint by name."""

from collections.abc import Mapping

import numpy as np

from lfm_tasks import ModelError

from .checkpoint import Checkpoint
from .graph import Graph, Value
from .quantize import Scheme


class Layers:
    def __init__(self, graph: Graph, checkpoint: Checkpoint, scheme: Scheme) -> None:
        self.graph = graph
        self.checkpoint = checkpoint
        self.scheme = scheme

    def linears(self, x: Value, width: int, outputs: Mapping[str, int], *, bias: bool = False) -> list[Value]:
        """Several layers on one input, each with its own result. `outputs` maps their names to their widths."""
        weights = [self.checkpoint.take(f"{name}.weight", size, width) for name, size in outputs.items()]
        results = self.scheme(self.graph, x, weights)
        if not bias:
            return results
        biases = [self.checkpoint.take(f"{name}.bias", size) for name, size in outputs.items()]
        return [self.graph.add(y, self.graph.constant(b)) for y, b in zip(results, biases, strict=True)]

    def linear(self, x: Value, width: int, name: str, size: int, *, bias: bool = False) -> Value:
        return self.linears(x, width, {name: size}, bias=bias)[0]

    def fused(self, x: Value, width: int, outputs: Mapping[str, int], *, bias: bool = False) -> Value:
        """Several layers on one input, as one product with their results side by side."""
        weights = [self.checkpoint.take(f"{name}.weight", size, width) for name, size in outputs.items()]
        [y] = self.scheme(self.graph, x, [np.concatenate(weights)])
        if not bias:
            return y
        biases = [self.checkpoint.take(f"{name}.bias", size) for name, size in outputs.items()]
        return self.graph.add(y, self.graph.constant(np.concatenate(biases)))

    def gated_mlp(self, x: Value, width: int, gate: str, up: str, down: str) -> Value:
        inner = self.outputs_of(gate)  # Configs give this width before an adjustment; the tensor is the safer source.
        gates, values = self.linears(x, width, {gate: inner, up: inner})
        return self.linear(self.graph.mul(self.graph.silu(gates), values), inner, down, width)

    def rms_norm(self, x: Value, width: int, name: str, epsilon: float) -> Value:
        return self.graph.rms_norm(x, self.checkpoint.take(f"{name}.weight", width), epsilon)

    def layer_norm(self, x: Value, width: int, name: str, epsilon: float) -> Value:
        weight, bias = (self.checkpoint.take(f"{name}.{kind}", width) for kind in ("weight", "bias"))
        return self.graph.layer_norm(x, weight, bias, epsilon)

    def gelu(self, x: Value, kind: str) -> Value:
        operators = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu", "gelu_new": "FastGelu"}
        if kind not in operators:
            raise ModelError(f"config.json asks for the activation {kind!r}; supported are {', '.join(operators)}.")
        return self.graph.op(f"com.microsoft:{operators[kind]}", x)

    def outputs_of(self, name: str) -> int:
        return self.checkpoint.shape(f"{name}.weight")[0]
