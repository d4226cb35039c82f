"""Strategies for arithmetic, activations and conversions."""

from functools import partial

import numpy as np

from tests.support.models import quantised
from tests.support.strategies import strategy
from tests.support.strategies.layers import WITH_UINT8, activation, other_operand
from vela_lite.ops import activation as activations
from vela_lite.ops import addition, binary, conversion, functions, logic
from vela_lite.ops.operator import constant
from vela_lite.ops.scaling import scale_of, zero_point_of

INT8_AND_FLOAT = ("int8", "float32")
WITH_INT32 = ("int8", "int16", "int32", "float32")


def steps(x):
    """The typical magnitude of a stored value."""
    return 256**x.dtype.itemsize / 4


def rescaled(m, x, gain=1):
    """A quantisation for results about `gain` times as large as `x`; now and then, far from that."""
    return m.quantisation(x.dtype, scale_of(x) * gain * m.pick(1, 1, 1, 1, 1 / 20, 20))


def fixed(x, scale, zero_point):
    """The quantisation that an 8-bit output must have; int16 has 15 fraction bits."""
    by_type = {"int8": quantised(scale, zero_point), "uint8": quantised(scale, zero_point + 128)}
    return by_type.get(x.dtype.name, quantised(2**-15) if x.dtype == np.int16 else None)


def at_least_one_step(m, x):
    """`x` with every value above zero, where roots and quotients are defined."""
    zero_point = zero_point_of(x)
    if x.dtype.kind != "f" and zero_point == np.iinfo(x.dtype).max:
        zero_point -= 100
        x = m.apply(conversion.Quantize(), x, quantisation=quantised(scale_of(x), zero_point))
    floor = np.array([0.05 if x.dtype.kind == "f" else zero_point + 1], x.dtype)
    return m.apply(binary.Maximum(), x, constant("floor", floor, x.quantisation))


def operands(m, x):
    return [x, other_operand(m, x)][:: m.pick(1, -1)]


@strategy(binary.Mul, (*WITH_UINT8, "int32"))
def multiply(m, x):
    left, right = operands(m, x)
    output = rescaled(m, left, steps(x) * scale_of(right))
    return m.apply(binary.Mul(activation(m)), left, right, quantisation=output)


@strategy(binary.Div, ("int8", "uint8", "int32", "float32"))
def divide(m, x):
    divisor = at_least_one_step(m, m.input(other_operand(m, x).shape, x.dtype))
    if x.dtype.itemsize < 4 and m.pick(False, True):
        limits = np.iinfo(x.dtype)
        middle = (limits.min + limits.max + 1) // 2
        negatives = m.rng.integers(limits.min, middle, divisor.shape, x.dtype)
        divisor = constant("divisor", negatives, quantised(0.03, middle))
    # With coarser results the reference shifts by more than 31 bits, and its answer depends on the machine.
    coarsest = scale_of(x) / scale_of(divisor) / (1.05 * steps(x))
    if output := m.quantisation(x.dtype, coarsest / 2):
        output = quantised(min(output.scale, coarsest), output.zero_point)
    return m.apply(binary.Div(activation(m)), x, divisor, quantisation=output)


@strategy(binary.Minimum, (*WITH_UINT8, "int32"))
def minimum(m, x, kind=binary.Minimum):
    other = m.pick(m.input, m.constant)(other_operand(m, x).shape, x.dtype, x.quantisation)
    return m.apply(kind(), *[x, other][:: m.pick(1, -1)])


@strategy(binary.Maximum, (*WITH_UINT8, "int32"))
def maximum(m, x):
    return minimum(m, x, binary.Maximum)


@strategy(binary.SquaredDifference, WITH_INT32)
def squared_difference(m, x):
    left, right = operands(m, x)
    output = m.quantisation(x.dtype, steps(x) * (scale_of(left) + scale_of(right)) ** 2)
    return m.apply(binary.SquaredDifference(), left, right, quantisation=output)


@strategy(binary.Prelu, WITH_UINT8)
def prelu(m, x):
    dtype = np.int8 if x.dtype == np.int16 else x.dtype
    shape = m.pick(x.shape[-1:], x.shape[1:] or (1,), (1,))
    slopes = m.constant(shape, dtype, m.quantisation(dtype, 1 / 200))
    return m.apply(binary.Prelu(), x, slopes, quantisation=rescaled(m, x))


@strategy(functions.Abs)
def absolute(m, x):
    return m.apply(functions.Abs(), x, quantisation=m.pick(x.quantisation, rescaled(m, x)))


@strategy(functions.Neg, ("float32",))
def negate(m, x):
    return m.apply(functions.Neg(), x, quantisation=rescaled(m, x))


@strategy(functions.Rsqrt)
def inverse_root(m, x):
    output = m.quantisation(x.dtype, (scale_of(x) * steps(x)) ** -0.5 / steps(x) * 2)
    return m.apply(functions.Rsqrt(), at_least_one_step(m, x), quantisation=output)


@strategy(functions.Sqrt, ("float32",))
def root(m, x):
    output = m.quantisation(x.dtype, (scale_of(x) / steps(x)) ** 0.5)
    return m.apply(functions.Sqrt(), at_least_one_step(m, x), quantisation=output)


@strategy(functions.Exp, ("float32",))
def exponential(m, x):
    if x.dtype.kind == "f":
        x = m.apply(activations.Tanh(), x)
    else:  # the reference overflows where the result is very far beyond the output's range
        x = m.apply(conversion.Quantize(), x, quantisation=m.quantisation(x.dtype, 1 / steps(x)))
    return m.apply(functions.Exp(), x, quantisation=m.quantisation(x.dtype, 4 / steps(x)))


@strategy(functions.Log, ("float32",))
def logarithm(m, x):
    return m.apply(functions.Log(), at_least_one_step(m, x))


def on_halves(kind, m, x):
    """A constant's multiples of a half are exact in every runtime, and show how ties go."""
    halves = constant("halves", np.float32(m.rng.integers(-9, 10, x.shape) / 2))
    return m.apply(kind(), m.apply(binary.Maximum(), m.input(x.shape, x.dtype), halves))


for _kind in (functions.Ceil, functions.Floor, functions.Round):
    strategy(_kind, ("float32",))(partial(on_halves, _kind))
for _kind in (functions.Cos, functions.Sin, functions.Square):
    strategy(_kind, ("float32",))(partial(lambda kind, m, x: m.apply(kind(), x), _kind))


@strategy(addition.AddN, ("float32",))
def add_n(m, x):
    return m.apply(addition.AddN(), x, *(m.input(x.shape, x.dtype) for _ in range(m.between(1, 3))))


@strategy(activations.Elu, INT8_AND_FLOAT)
def elu(m, x):
    return m.apply(activations.Elu(), x, quantisation=rescaled(m, x))


@strategy(activations.Relu, WITH_UINT8)
def relu(m, x):
    return m.apply(activations.Relu(), x, quantisation=m.pick(x.quantisation, rescaled(m, x)))


@strategy(activations.Relu6, WITH_UINT8)
def relu6(m, x):
    return m.apply(activations.Relu6(), x, quantisation=m.pick(x.quantisation, rescaled(m, x)))


@strategy(activations.LeakyRelu, WITH_UINT8)
def leaky_relu(m, x):
    alpha = float(np.float32(m.pick(0.01, 0.2, 0.3, 0, 1.7, -0.4)))
    return m.apply(activations.LeakyRelu(alpha), x, quantisation=rescaled(m, x))


@strategy(activations.HardSwish, (*INT8_AND_FLOAT, "uint8"))
def hard_swish(m, x):
    return m.apply(activations.HardSwish(), x, quantisation=rescaled(m, x))


@strategy(activations.Logistic, WITH_UINT8)
def logistic(m, x):
    return m.apply(activations.Logistic(), x, quantisation=fixed(x, 1 / 256, -128))


@strategy(activations.Tanh, WITH_UINT8)
def tanh(m, x):
    return m.apply(activations.Tanh(), x, quantisation=fixed(x, 1 / 128, 0))


@strategy(conversion.Quantize, WITH_UINT8)
def quantise(m, x):
    targets = {"int8": ("int8", "uint8", "int16", "int32"), "uint8": ("int8",), "float32": ("int8", "int16")}
    dtype = np.dtype(m.pick(*targets.get(x.dtype.name, ("int8", "int16", "int32"))))
    reach = 4 if x.dtype.kind == "f" else 4 * scale_of(x) * steps(x)
    scale = reach / 256 ** min(dtype.itemsize, 2)
    return m.apply(
        conversion.Quantize(), x, dtype=dtype, quantisation=m.quantisation(dtype, scale) or quantised(scale)
    )


@strategy(conversion.Dequantize, ("int8", "uint8", "int16"))
def dequantise(m, x):
    return m.apply(conversion.Dequantize(), x, dtype=np.float32)


@strategy(conversion.Cast, WITH_INT32)
def cast(m, x):
    if x.dtype.kind == "f" and m.pick(False, True):
        x = m.apply(logic.Less(), m.input(x.shape, x.dtype), m.constant((1,), x.dtype), dtype=np.bool_)
    dtype = m.pick("int8", "int16", "int32", "float32")
    return m.apply(conversion.Cast(), x, dtype=dtype, quantisation=m.quantisation(dtype))


@strategy(activations.Gelu, WITH_UINT8)
def gelu(m, x):
    return m.apply(activations.Gelu(m.pick(False, True)), x, quantisation=rescaled(m, x))


@strategy(binary.Pow, ("float32",))
def power(m, x):
    if m.pick(False, True):
        return m.apply(binary.Pow(), x, constant("exponent", np.float32(m.pick(2, 3, 4))))
    return m.apply(binary.Pow(), at_least_one_step(m, x), m.apply(activations.Tanh(), other_operand(m, x)))


def floored(kind, m, x):
    """The dividend is an input, since a result that jumps would magnify the error of an earlier layer."""
    shape = other_operand(m, x).shape
    divisors = m.rng.integers(1, 9, shape) * m.rng.choice([-1, 1], shape) / (4 if x.dtype.kind == "f" else 1)
    return m.apply(kind(), m.input(x.shape, x.dtype), constant("divisors", divisors.astype(x.dtype)))


for _kind in (binary.FloorDiv, binary.FloorMod):
    strategy(_kind, ("float32",))(partial(floored, _kind))
