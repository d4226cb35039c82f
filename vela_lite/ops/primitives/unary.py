"""Functions of one element. The output has as many elements as the input, and may have another type."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vela_lite.ir import DType, Pixelwise, Tensor
from vela_lite.numerics import Array, apply_multiplier, dequantise, quantise, sigmoid
from vela_lite.ops.primitives.exponentials import interpolate
from vela_lite.ops.primitives.output_stage import Clamp, Requantise
from vela_lite.ops.primitives.roots import inverse_sqrt


def _gelu(x: Array) -> Array:
    """The complement of erf keeps the digits of the negative tail."""
    tails = np.vectorize(math.erfc, [x.dtype])(x * -math.sqrt(0.5))
    return np.asarray(0.5 * x * tails)


def _gelu_by_tanh(x: Array) -> Array:
    """numpy's tanh of a float32 is less exact than C's, and varies with the processor."""
    slopes = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x), dtype=np.float64).astype(x.dtype)
    return np.asarray(0.5 * x * (1 + slopes))


FLOAT_FUNCTIONS: Mapping[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "cos": np.cos,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "exp": np.exp,
    "floor": np.floor,
    "gelu": _gelu,
    "gelu_by_tanh": _gelu_by_tanh,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "log": np.log,
    "logistic": sigmoid,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}


class Unary(Pixelwise):
    def evaluate(self, inputs: Sequence[Array], outputs: Sequence[Tensor]) -> Sequence[Array]:
        (values,), (output,) = inputs, outputs
        return [np.asarray(self.apply(values, output.dtype)).astype(output.dtype).reshape(output.shape)]

    @abstractmethod
    def apply(self, values: Array, result: DType) -> Array:
        """Returns values that the type `result` can hold."""


@dataclass(frozen=True, eq=False)
class Table(Unary):
    """Any function of an int8 or uint8: 256 results in the output's type, from the lowest input up."""

    values: Array

    def apply(self, values: Array, result: DType) -> Array:
        return self.values.take(values.astype(np.intp) - np.iinfo(values.dtype).min)


@dataclass(frozen=True, eq=False)
class Interpolate(Unary):
    """A function of an int16, from its values at 513 evenly spaced inputs."""

    values: Array

    def apply(self, values: Array, result: DType) -> Array:
        return interpolate(self.values, values)


@dataclass(frozen=True, eq=False)
class InterpolateWide(Unary):
    """As `Interpolate`, to an int32 that keeps its 7 bits of fraction."""

    values: Array

    def apply(self, values: Array, result: DType) -> Array:
        segments, table = (values.astype(np.int32) >> 7) + 256, self.values.astype(np.int32)
        return np.asarray((table[segments] << 7) + (table[segments + 1] - table[segments]) * (values & 127))


@dataclass(frozen=True, eq=False)
class Limit(Unary):
    output: Clamp

    def apply(self, values: Array, result: DType) -> Array:
        return self.output.apply(values)


@dataclass(frozen=True, eq=False)
class Rescale(Unary):
    """output(input - input_zero_point)"""

    input_zero_point: int
    output: Requantise

    def apply(self, values: Array, result: DType) -> Array:
        return self.output.apply(values.astype(np.int64) - self.input_zero_point)


@dataclass(frozen=True, eq=False)
class RescaleBySign(Unary):
    """As `Rescale`, with one stage for each side of the zero point. A multiplier may be negative."""

    input_zero_point: int
    positive: Requantise
    negative: Requantise

    def apply(self, values: Array, result: DType) -> Array:
        centred = values.astype(np.int64) - self.input_zero_point
        return np.where(centred >= 0, self.positive.apply(centred), self.negative.apply(centred))


@dataclass(frozen=True, eq=False)
class InverseSqrt(Unary):
    """output(1 / sqrt(input - input_zero_point)). At or below the zero point it gives the highest value."""

    FRACTION_BITS: ClassVar[int] = 20  # of the root that goes into `output`

    input_zero_point: int
    output: Requantise

    def apply(self, values: Array, result: DType) -> Array:
        centred = values.astype(np.int64) - self.input_zero_point
        multiplier, shift = inverse_sqrt(centred)
        roots = apply_multiplier(1, multiplier, shift + self.FRACTION_BITS)
        return np.where(centred > 0, self.output.apply(roots), self.output.high)


@dataclass(frozen=True, eq=False)
class Quantise(Unary):
    """Divides a float32 by the scale, rounds half away, adds the zero point and saturates. NaN is 0."""

    scale: float
    zero_point: int

    def apply(self, values: Array, result: DType) -> Array:
        return quantise(values, self.scale, self.zero_point, result)


@dataclass(frozen=True, eq=False)
class Dequantise(Unary):
    scale: float
    zero_point: int

    def apply(self, values: Array, result: DType) -> Array:
        return dequantise(values, self.scale, self.zero_point)


class Convert(Unary):
    """A cast as in C: integers wrap, and floats round toward zero. Floats saturate at 32 bits; NaN is 0."""

    def apply(self, values: Array, result: DType) -> Array:
        if values.dtype.kind != "f" or result.kind in "fb":
            return values.astype(result)
        limits = np.iinfo(np.int32)
        whole = Clamp(limits.min, limits.max).apply(np.nan_to_num(values.astype(np.float64)))
        return whole.astype(np.int32).astype(result)


class Negate(Unary):
    """Negates stored values. The lowest integer stays as it is."""

    def apply(self, values: Array, result: DType) -> Array:
        return np.negative(values)


@dataclass(frozen=True, eq=False)
class FloatFunction(Unary):
    function: str  # a key of FLOAT_FUNCTIONS

    def apply(self, values: Array, result: DType) -> Array:
        with np.errstate(all="ignore"):
            return FLOAT_FUNCTIONS[self.function](values)


@dataclass(frozen=True, eq=False)
class ScaleNegatives(Unary):
    """The leaky ReLU of floats."""

    slope: float

    def apply(self, values: Array, result: DType) -> Array:
        return np.where(values > 0, values, values * self.slope)
