"""The rules for convolutions and matrix products."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vela_lite import limits
from vela_lite.formats.tosa import schema
from vela_lite.formats.tosa.call import ACCUMULATORS, NARROW, Call, Rule, require_rank, whole_range
from vela_lite.ir import Node, Shape, Tensor
from vela_lite.numerics import Array, ceil_div
from vela_lite.ops.builder import Builder, like
from vela_lite.ops.operator import Operator, require
from vela_lite.ops.primitives.convolution import Convolution, Depthwise, Filter
from vela_lite.ops.primitives.matmul import MatrixProduct
from vela_lite.ops.primitives.window import Slide
from vela_lite.ops.sliding import emit_windowed, require_slides
from vela_lite.ops.transposed import emit_transposed


def convolution(call: Call) -> Node[Operator]:
    images, weights = _filter_operands(call, 4)
    if call.origin.operator == "DEPTHWISE_CONV2D":
        require(weights.shape[2] == images.shape[3], "its weights do not fit its input's channels")
        weights = weights.reshape(*weights.shape[:2], -1, 1).transpose(2, 0, 1, 3).copy()
    else:
        require(weights.shape[3] == images.shape[3], "its weights do not fit its input's channels")
    (y, x), extents = slides_of(call, weights.shape[1:3], call.numbers("dilation", 2))
    kind = Depthwise if weights.shape[3] == 1 < images.shape[3] else Convolution
    shape = (images.shape[0], *extents, len(weights))
    return call.layer([images], shape, _filter(call, kind, y, x, weights), emit_filter)


def convolution_3d(call: Call) -> Node[Operator]:
    volumes, weights = _filter_operands(call, 5)
    require(weights.shape[4] == volumes.shape[4], "its weights do not fit its input's channels")
    (z, y, x), extents = slides_of(call, weights.shape[1:4], call.numbers("dilation", 3))
    require(volumes.shape[0] * extents[0] <= limits.BATCH, f"it has more than {limits.BATCH} planes")
    stacked = weights.transpose(0, 2, 3, 1, 4).reshape(len(weights), y.size, x.size, -1)
    shape = (volumes.shape[0], *extents, len(weights))
    return call.layer([volumes], shape, _filter(call, Convolution, y, x, stacked), partial(_emit_3d, z))


def transposed_convolution(call: Call) -> Node[Operator]:
    """A positive `out_pad` is a negative padding."""
    images, weights = _filter_operands(call, 4)
    require(weights.shape[3] == images.shape[3], "its weights do not fit its input's channels")
    pads, strides = call.numbers("out_pad", 4), call.numbers("stride", 2)
    slides, extents = [], []
    for axis, (size, stride) in enumerate(zip(weights.shape[1:3], strides, strict=True)):
        before, after = pads[2 * axis : 2 * axis + 2]
        require(min(before, after) > -size, "its out_pad cuts off a whole window")
        slides.append(Slide(size, stride, padding=-before))
        extents.append((images.shape[1 + axis] - 1) * stride + before + after + size)
    y, x = slides
    require_slides(y, x)
    blocks = max(weights.size, images.size // images.shape[3] * len(weights)) * y.stride * x.stride
    require(blocks <= limits.WINDOW_ELEMENTS, "its strides are over the size limit")
    shape = (images.shape[0], *extents, len(weights))
    return call.layer([images], shape, _filter(call, Convolution, y, x, weights), _emit_transposed)


def matrix_product(call: Call) -> Node[Operator]:
    left, right, *points = call.operands(4)
    call.require_types(NARROW, left, right, result=ACCUMULATORS.get(left.dtype.name))
    require_rank(3, left, right)
    (batches, rows, depth), columns = left.shape, right.shape[2]
    require(
        right.shape[:2] == (batches, depth), f"matrices of shapes {left.shape} and {right.shape} do not fit"
    )
    left_zero, right_zero = map(call.zero_point, points, (left, right))
    shape, stage = (batches, rows, columns), whole_range(call.output.dtype)
    if batches == 1 and right.data is not None and right.dtype == np.int8:
        weights = _centred(right.data[0].T, right_zero).reshape(columns, 1, 1, depth)
        bias = np.zeros(columns, call.output.dtype)
        return call.layer(
            [left], shape, Convolution(Slide(), Slide(), weights, bias, left_zero, stage), emit_filter
        )
    return call.layer([left, right], shape, MatrixProduct(left_zero, right_zero, stage, rows), _emit_product)


def emit_filter(builder: Builder, op: Filter, inputs: Sequence[Tensor], output: Tensor) -> None:
    """No kernel expects a window that lies wholly in the padding, so such padding is written out."""
    (images,), slides = inputs, (op.y, op.x)
    if slides != (Slide(), Slide()) or images.shape[:-1] != output.shape[:-1]:
        axes = list(zip(slides, images.shape[1:3], output.shape[1:3], strict=True))
        if not all(slide.taps_inside(*extents).any(axis=1).all() for slide, *extents in axes):
            height, width = (s.padding + extent + s.overhang(extent, outputs) for s, extent, outputs in axes)
            padded = like(images, (images.shape[0], height, width, images.shape[3]))
            images = builder.pad(images, (0, op.y.padding, op.x.padding, 0), op.input_zero_point, padded)
            op = replace(op, y=replace(op.y, padding=0), x=replace(op.x, padding=0))
    emit_windowed(builder, op, images, output)


def _filter_operands(call: Call, rank: int) -> tuple[Tensor, Array]:
    """The input, and the weights without their zero point."""
    images, weights, bias, _, weight_zero = call.operands(5)
    call.require_types(NARROW, images, result=ACCUMULATORS.get(images.dtype.name))
    require(
        weights.dtype == np.int8 and bias.dtype == call.output.dtype, "its weights or bias have a wrong type"
    )
    require_accumulator(call, "INT32" if images.dtype == np.int8 else "INT48")
    require_rank(rank, images, weights)
    is_pointwise = set(weights.shape[1:-1]) == set(call.attributes.stride) == {1}
    if not is_pointwise or call.origin.operator != "CONV2D" or any(call.attributes.pad):
        require(images.shape[0] <= limits.BATCH, f"its batch is over the limit of {limits.BATCH}")
    # ExecuTorch gives a zero point for each channel.
    points = np.unique(call.values(weight_zero))
    require(points.size == 1 and points.dtype == np.int8, "its weights must have one int8 zero point")
    return images, _centred(call.values(weights), points.item())


def _centred(weights: Array, zero_point: int) -> Array:
    wide = weights.astype(np.int16) - zero_point
    return np.ascontiguousarray(
        wide if np.abs(wide).max() > 128 or wide.max() > 127 else wide.astype(np.int8)
    )


def _filter(call: Call, kind: type[Convolution | Depthwise], y: Slide, x: Slide, weights: Array) -> Filter:
    images, _, bias, zero, _ = call.inputs
    require(bias.size in (1, len(weights)), f"its bias must have 1 or {len(weights)} values")
    biases = np.resize(call.values(bias), len(weights))
    return kind(y, x, weights, biases, call.zero_point(zero, images), whole_range(call.output.dtype))


def require_accumulator(call: Call, expected: str) -> None:
    stated = schema.name_in(schema.TYPES, call.attributes.acc_type)
    require(stated == expected, f"its acc_type is {stated}, and must be {expected}")


def slides_of(call: Call, sizes: Shape, dilations: Shape) -> tuple[list[Slide], list[int]]:
    """The window's motion along each spatial axis of the first input, and the output's extents."""
    source, count = call.inputs[0], len(sizes)
    pads, strides = call.numbers("pad", 2 * count), call.numbers("stride", count)
    require(min(pads) >= 0 and max(pads) < 1 << 15, "its padding must be from 0 to 32767")
    slides, extents, padded = list(map(Slide, sizes, strides, dilations, pads[::2])), [], []
    for slide, extent, after in zip(slides, source.shape[1:], pads[1::2], strict=False):
        require_slides(slide, slide)
        padded.append(slide.padding + extent + after)
        steps, rest = divmod(padded[-1] - slide.span, slide.stride)
        require(steps >= 0 and not rest, "its windows must end exactly where its padded input does")
        extents.append(steps + 1)
    visited = max(math.prod(extents) * math.prod(sizes), math.prod(padded))
    require(
        source.shape[0] * visited * source.shape[-1] <= limits.WINDOW_ELEMENTS,
        "its windows are over the size limit",
    )
    return slides, extents


def _emit_3d(z: Slide, builder: Builder, op: Filter, inputs: Sequence[Tensor], output: Tensor) -> None:
    """The planes under a window become the channels of one image."""
    (volumes,), (batch, planes, *rest) = inputs, output.shape
    _, depth, height, width, channels = volumes.shape
    padded = like(volumes, (batch, z.padding + depth + z.overhang(depth, planes), height, width, channels))
    builder.pad(volumes, (0, z.padding, 0, 0, 0), op.input_zero_point, padded)
    under = np.arange(planes)[:, None] * z.stride + np.arange(z.size) * z.dilation
    images = builder.rearrange(
        padded, lambda values: np.moveaxis(values[:, under], 2, 4).reshape(batch * planes, height, width, -1)
    )
    emit_filter(builder, op, [images], results := like(output, (batch * planes, *rest)))
    builder.alias(results, output)


def _emit_transposed(builder: Builder, op: Filter, inputs: Sequence[Tensor], output: Tensor) -> None:
    """Rows and columns of zeros in front of the input make a negative padding positive."""
    (images,), (batch, height, width, channels) = inputs, inputs[0].shape
    top, left = (max(ceil_div(-slide.padding, slide.stride), 0) for slide in (op.y, op.x))
    padded = like(images, (batch, top + height, left + width, channels))
    builder.pad(images, (0, top, left, 0), op.input_zero_point, padded)
    y, x = (replace(s, padding=s.padding + added * s.stride) for s, added in ((op.y, top), (op.x, left)))
    emit_transposed(builder, replace(op, y=y, x=x), padded, output)


def _emit_product(builder: Builder, op: MatrixProduct, inputs: Sequence[Tensor], output: Tensor) -> None:
    (left, right), (batches, rows, columns) = inputs, output.shape
    transposed = builder.rearrange(right, lambda values: values.swapaxes(1, 2)[None])
    operands = [builder.view(left, (1, batches * rows, 1, left.shape[2])), transposed]
    builder.emit_as(op, operands, output, (1, batches * rows, 1, columns))


RULES: Mapping[str, Rule] = {
    "CONV2D": convolution,
    "CONV3D": convolution_3d,
    "DEPTHWISE_CONV2D": convolution,
    "MATMUL": matrix_product,
    "TRANSPOSE_CONV2D": transposed_convolution,
}
