"""Layers whose weights come from a checkpoint by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from .checkpoint import Checkpoint
from .graph import Graph, Value
from .quantize import balancing_divisors
from .schemes import HEAD, SCHEMES, LayerRules, Scheme

# A value that is not built yet, because its reader may want each channel divided by something first.
# Its own weights absorb that, so it costs nothing at run time.
Scalable = Callable[[Floats], Value]

TAP_PREFIX, INPUT_PREFIX = "tap:", "input:"


@dataclass(frozen=True, slots=True, kw_only=True)
class GraphOptions:
    """How to write one graph. With no `scheme`, every layer is fp32, whatever the rules say.

    `channel_rms` holds the typical size of each input channel, by layer.
    `taps` makes the graph output that, or the inputs themselves.
    """

    scheme: str | None = None
    is_portable: bool = False  # Whether the decoder is for a device other than the CPU.
    channel_rms: Mapping[str, Floats] = field(default_factory=dict)
    covariances: Mapping[str, Floats] = field(default_factory=dict)
    taps: Sequence[str] = ()


class Layers:
    def __init__(
        self, graph: Graph, checkpoint: Checkpoint, part: str, rules: LayerRules, options: GraphOptions
    ) -> None:
        self.graph = graph
        self.checkpoint = checkpoint
        self.options = options
        self._part = part
        self._rules = rules
        self.cheap_tokens = SCHEMES[options.scheme or "fp32"].cheap_tokens

    def linears(
        self,
        x: Value | Scalable,
        width: int,
        outputs: Mapping[str, int],
        *,
        bias: bool = False,
        fused: bool = False,
        divisors: Floats | None = None,
        is_head: bool = False,
    ) -> list[Value]:
        """Several layers on one input. `outputs` maps their names to their widths.

        `fused` gives one result, with theirs side by side. `divisors` divide the last outputs.
        """
        graph, first = self.graph, next(iter(outputs))
        sizes = np.cumsum(list(outputs.values()))
        weight = np.concatenate([self.checkpoint.take(f"{name}.weight", size, width) for name, size in outputs.items()])
        offset = (
            np.concatenate([self.checkpoint.take(f"{n}.bias", size) for n, size in outputs.items()]) if bias else None
        )
        if divisors is not None:
            weight[-len(divisors) :] /= divisors[:, None]
            if offset is not None:
                offset[-len(divisors) :] /= divisors
        schemes, balance = [self._scheme(HEAD if is_head else name) for name in outputs], np.ones(width, np.float32)
        if callable(x):
            if first in self.options.channel_rms and any(scheme.is_whole for scheme in schemes):
                balance = balancing_divisors(self.options.channel_rms[first], weight)
            weight *= balance
            x = x(balance)
            if TAP_PREFIX in self.options.taps:
                graph.output(TAP_PREFIX + first, _channel_rms(graph, x), width)
            if INPUT_PREFIX in self.options.taps and not is_head:
                graph.output(INPUT_PREFIX + first, x, f"{first}_tokens", width)
        cuts, results = [] if fused else sizes[:-1].tolist(), []
        for scheme, group in groupby(zip(schemes, np.split(weight, sizes[:-1]), strict=True), lambda pair: pair[0]):
            weights = [piece for _, piece in group]
            weights = [np.concatenate(weights)] if fused else weights
            if scheme.is_calibrated and not is_head:
                results += scheme.linear(
                    graph, x, weights, self.options.covariances[first] / np.outer(balance, balance)
                )
            else:
                results += (scheme.head if is_head else scheme.linear)(graph, x, weights)
        if fused and len(results) > 1:
            results = [graph.op("Concat", *results, axis=1)]
        if offset is None:
            return results
        return [graph.add(y, graph.constant(b)) for y, b in zip(results, np.split(offset, cuts), strict=True)]

    def _scheme(self, layer: str) -> Scheme:
        ruled = self._rules.precision(self._part, layer)
        scheme = SCHEMES[(ruled or self.options.scheme) if self.options.scheme else "fp32"]
        self.cheap_tokens = min(self.cheap_tokens, 1) if scheme.is_calibrated else self.cheap_tokens
        return scheme

    def linear(self, x: Value | Scalable, width: int, name: str, size: int, *, bias: bool = False) -> Value:
        return self.linears(x, width, {name: size}, bias=bias)[0]

    def gated_mlp(self, x: Scalable, width: int, gate: str, up: str, down: str) -> Value:
        inner = self.outputs_of(gate)  # Configs give this width before an adjustment; the tensor is the safer source.

        def gated(divisors: Floats) -> Value:
            gates, values = self.linears(x, width, {gate: inner, up: inner}, divisors=divisors)
            return self.graph.mul(self.graph.silu(gates), values)

        return self.linear(gated, inner, down, width)

    def rms_norm(self, x: Value, width: int, name: str, epsilon: float) -> Scalable:
        weight = self.checkpoint.take(f"{name}.weight", width)
        return lambda divisors: self.graph.rms_norm(x, weight / divisors, epsilon)

    def layer_norm(self, x: Value, width: int, name: str, epsilon: float) -> Scalable:
        weight, bias = (self.checkpoint.take(f"{name}.{kind}", width) for kind in ("weight", "bias"))
        return lambda divisors: self.graph.layer_norm(x, weight / divisors, bias / divisors, epsilon)

    def rescaled(self, x: Value) -> Scalable:
        """For a value with no weights of its own to absorb the divisors: costs one multiplication."""
        return lambda divisors: self.graph.mul(x, self.graph.constant(1 / divisors)) if (divisors != 1).any() else x

    def gelu(self, x: Value, kind: str) -> Value:
        operators = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu", "gelu_new": "FastGelu"}
        if kind not in operators:
            raise ModelError(f"config.json asks for the activation {kind!r}; supported are {', '.join(operators)}.")
        return self.graph.op(f"com.microsoft:{operators[kind]}", x)

    def outputs_of(self, name: str) -> int:
        return self.checkpoint.shape(f"{name}.weight")[0]


def as_it_is(x: Scalable) -> Value:
    return x(np.ones(1, np.float32))


def _channel_rms(graph: Graph, x: Value) -> Value:
    """Each channel's root mean square. Tokens count equally, since each gets its own scale."""
    squares = graph.op("LpNormalization", x, axis=1)
    return graph.op("Sqrt", graph.op("ReduceMean", graph.mul(squares, squares), graph.integers([0]), keepdims=0))
