"""Add layers to a graph, taking their weights from a checkpoint by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from lfm_tasks import ModelError

from ..arrays import Floats
from .checkpoint import Checkpoint
from .graph import Graph, Value
from .quantize import balancing_divisors
from .schemes import HEAD, SCHEMES, LayerRules, Scheme

# A function that takes a divisor per channel, and builds the divided value. The next layer picks them to even out its
# input's channels. The division is folded into the weights that produce the value, so it costs nothing at run time.
ValueBuilder = Callable[[Floats], Value]

RMS_PREFIX, INPUT_PREFIX = "rms:", "input:"  # A recorded output is named by one of these and the layer's name.


@dataclass(frozen=True, slots=True, kw_only=True)
class GraphOptions:
    """How to write one graph. With no `scheme`, every layer is fp32, whatever the layer rules say."""

    scheme: str | None = None
    is_portable: bool = False  # Whether the decoder is for a device other than the CPU.
    channel_rms: Mapping[str, Floats] = field(default_factory=dict)  # Each input channel's typical size, by layer.
    covariances: Mapping[str, Floats] = field(default_factory=dict)  # The input channels' covariance, by layer.
    samples: Mapping[str, Floats] = field(default_factory=dict)  # Typical rows of the input, by layer.
    record_rms: bool = False  # Add outputs that measure `channel_rms`.
    record_inputs: bool = False  # Add the layers' inputs as outputs, for `covariances` and `samples`.


class Layers:
    """Adds one part's layers to its graph, each in the scheme that the options and layer rules give it.

    A mixture is a subclass, which changes `run_passes`, `_adapt` or `gated_mlp`.
    """

    passes = 1  # How many times the graph holds the decoder's layers.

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
        x: Value | ValueBuilder,
        width: int,
        outputs: Mapping[str, int],
        *,
        bias: bool = False,
        fused: bool = False,
        divisors: Floats | None = None,
        is_head: bool = False,
    ) -> list[Value]:
        """Add several linear layers on one input. `outputs` maps their names to their widths.

        With `fused`, their results are concatenated into one. `divisors` divide the last output channels.
        """
        graph, take, first = self.graph, self.checkpoint.take, next(iter(outputs))
        weight = np.concatenate([take(f"{name}.weight", size, width) for name, size in outputs.items()])
        biases = np.concatenate([take(f"{name}.bias", size) for name, size in outputs.items()]) if bias else None
        if divisors is not None:
            weight[-len(divisors) :] /= divisors[:, None]
            if biases is not None:
                biases[-len(divisors) :] /= divisors
        schemes = [self._scheme(HEAD if is_head else name) for name in outputs]
        balance = np.ones(width, np.float32)
        if callable(x):
            if first in self.options.channel_rms and any(scheme.is_balanced for scheme in schemes):
                balance = balancing_divisors(self.options.channel_rms[first], weight)
            weight *= balance
            x = x(balance)
            if self.options.record_rms:
                graph.output(RMS_PREFIX + first, _channel_rms(graph, x), width)
            if self.options.record_inputs and not is_head:
                graph.output(INPUT_PREFIX + first, x, f"{first}_tokens", width)
        cuts = np.cumsum(list(outputs.values()))[:-1]
        results = []
        for scheme, group in groupby(zip(schemes, np.split(weight, cuts), strict=True), lambda pair: pair[0]):
            weights = [piece for _, piece in group]
            weights = [np.concatenate(weights)] if fused else weights
            if scheme.is_calibrated and not is_head:
                covariance = self.options.covariances[first] / np.outer(balance, balance)
                results += scheme.linear(graph, x, weights, covariance)
            elif scheme.takes_samples and first in self.options.samples:
                results += scheme.linear(graph, x, weights, self.options.samples[first] / balance)
            else:
                results += (scheme.head if is_head else scheme.linear)(graph, x, weights)
        if fused and len(results) > 1:
            results = [graph.op("Concat", *results, axis=1)]
        results = self._adapt(results, x, outputs, balance, divisors)
        if biases is None:
            return results
        pieces = [biases] if fused else np.split(biases, cuts)
        return [graph.add(y, graph.constant(piece)) for y, piece in zip(results, pieces, strict=True)]

    def joined_linears(
        self, x: ValueBuilder, width: int, outputs: Mapping[str, int], *, divisors: Floats | None = None
    ) -> list[Value]:
        """Like `linears`, but with one product, because each product has a fixed cost in every step of a decoder."""
        [joined] = self.linears(x, width, outputs, fused=True, divisors=divisors)
        return self.graph.split(joined, *outputs.values())

    def run_passes(self, stack: Callable[[], ValueBuilder], current_rows: Callable[[Value], Value]) -> ValueBuilder:
        """`stack` adds all of a decoder's layers. `current_rows` keeps a value's tokens that are still computed."""
        return stack()

    def _adapt(
        self, results: list[Value], x: Value, outputs: Mapping[str, int], balance: Floats, divisors: Floats | None
    ) -> list[Value]:
        """Add to the results of `linears`. `x` has been divided by `balance`, and their last channels by `divisors`."""
        return results

    def _scheme(self, layer: str) -> Scheme:
        override = self._rules.precision(self._part, layer)  # Called for fp32 too, to learn which rules match.
        scheme = SCHEMES[(override or self.options.scheme) if self.options.scheme else "fp32"]
        if scheme.is_calibrated:
            self.cheap_tokens = 1
        return scheme

    def linear(self, x: Value | ValueBuilder, width: int, name: str, size: int, *, bias: bool = False) -> Value:
        return self.linears(x, width, {name: size}, bias=bias)[0]

    def gated_mlp(self, x: ValueBuilder, width: int, gate: str, up: str, down: str) -> Value:
        inner = self.output_width(gate)  # The width in some configs is not the final one, so use the tensor's.

        def gated(divisors: Floats) -> Value:
            linears = self.joined_linears if self._part == "decoder" else self.linears
            gates, values = linears(x, width, {gate: inner, up: inner}, divisors=divisors)
            return self.graph.mul(self.graph.silu(gates), values)

        return self.linear(gated, inner, down, width)

    def rms_norm(self, x: Value, width: int, name: str, epsilon: float) -> ValueBuilder:
        weight = self.checkpoint.take(f"{name}.weight", width)
        return lambda divisors: self.graph.rms_norm(x, weight / divisors, epsilon)

    def layer_norm(self, x: Value, width: int, name: str, epsilon: float) -> ValueBuilder:
        weight, bias = (self.checkpoint.take(f"{name}.{kind}", width) for kind in ("weight", "bias"))
        return lambda divisors: self.graph.layer_norm(x, weight / divisors, bias / divisors, epsilon)

    def scalable(self, x: Value) -> ValueBuilder:
        """Wrap a value that has no weights to fold the divisors into. Dividing it then costs one multiplication."""
        return lambda divisors: self.graph.mul(x, self.graph.constant(1 / divisors)) if (divisors != 1).any() else x

    def gelu(self, x: Value, kind: str) -> Value:
        operators = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu", "gelu_new": "FastGelu"}
        if kind not in operators:
            raise ModelError(f"config.json asks for the activation {kind!r}; supported are {', '.join(operators)}.")
        return self.graph.op(f"com.microsoft:{operators[kind]}", x)

    def output_width(self, name: str) -> int:
        return self.checkpoint.shape(f"{name}.weight")[0]


def unscaled(x: ValueBuilder) -> Value:
    return x(np.ones(1, np.float32))


def _channel_rms(graph: Graph, x: Value) -> Value:
    """Compute each channel's root mean square. Tokens are normalised first, as each is quantised with its own scale."""
    unit = graph.op("LpNormalization", x, axis=1)
    return graph.op("Sqrt", graph.op("ReduceMean", graph.mul(unit, unit), graph.integers([0]), keepdims=0))
