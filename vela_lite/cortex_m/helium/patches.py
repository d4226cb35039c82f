"""The core of a small depthwise convolution of int8, in which every window is one aligned load.

Eight channels at a time are scattered to planes, one for each channel. A plane is a list of strips, each two
rows below the one before, and a strip has a word of four rows for each column. A vector is then a *patch* of
four rows by four columns. With a stride of 1, a second pass with the weights a row lower does the odd rows.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vela_lite.arm import VECTORS, Function, Pointer, at, indexed
from vela_lite.cortex_m.helium.axis import Axis
from vela_lite.cortex_m.helium.code import VECTOR_BYTES, WORD_LANES, Code, shared_property
from vela_lite.cortex_m.helium.factors import Factors
from vela_lite.cortex_m.helium.planes import PLANES
from vela_lite.cortex_m.helium.records import filter_code
from vela_lite.cortex_m.helium.resident import ResidentFilters
from vela_lite.cortex_m.helium.scaling import STAGE_MEMBERS, HeliumScaling
from vela_lite.cortex_m.layouts.vector_records import record_type
from vela_lite.ir import Cost, Routine
from vela_lite.numerics import Array, ceil_div
from vela_lite.target import Core

PATCH = 4  # rows and columns
ROW_PAIRS = Routine("row_pairs", "helium/row_pairs.c.j2")
_BYTES = Factors(1, 1)
_UNROLL = 4  # pixels or columns in one iteration of a loop along a row
_WINDOWS = ("r2", "r3", "r4", "r5")


@dataclass(frozen=True)
class Patches:
    core: Core
    y: Axis
    x: Axis
    channels: int
    strips: int
    scaling: HeliumScaling

    @property
    def strip_bytes(self) -> int:
        return PATCH * self.x.taps(self.x.outputs)

    @property
    def pitch(self) -> int:
        """The bytes of one plane: an odd number of words, so that a scatter spreads over a RAM's banks."""
        return self.strips * self.strip_bytes | 4

    @property
    def scratch_bytes(self) -> int:
        return PLANES * self.pitch + VECTOR_BYTES

    @property
    def passes(self) -> int:
        return 2 // self.y.stride

    @property
    def rows(self) -> int:
        """The rows of output that the planes serve."""
        return self.passes * self.strips

    @property
    def record_bytes(self) -> int:
        return record_type(WORD_LANES * self._filter_bytes, self.scaling.channel_members).itemsize

    def arrange(self, filters: Array) -> Array:
        columns = np.zeros((WORD_LANES, self.x.size, PATCH), filters.dtype)
        columns[: len(filters), :, : self.y.size] = filters[..., 0].transpose(0, 2, 1)
        return columns.ravel()

    def cost(self, rows: int, groups: int) -> Cost:
        blocks, pairs = ceil_div(groups, 2), ceil_div(rows, self.passes) + 1
        sweeps = groups * min(rows, self.passes)
        return self.function.cost(
            block=blocks, pair=blocks * pairs, group=groups, sweep=sweeps, row=groups * rows
        )

    @shared_property
    def function(self) -> Function:
        # Were these const, GCC would expect a value behind the end, and warn that none was set.
        pairs = ("row_pair_t *pairs", "row_pair_t *pairs_end")
        code = filter_code(
            self.core, _BYTES, self.scaling, "int8_t *planes", *pairs, "int32_t rows", "int32_t groups"
        )
        records = Pointer(code, "r1")
        code.describe(("r0", "r1"), "the output, and the record of four channels")
        code.describe(_WINDOWS, "the windows in their planes")
        code.mask_lanes(range(self._filter_bytes), 1, "r0")
        code("movs", "r0", 0)
        code.push_slots(half="r0", odd_rows="r1")
        resident = ResidentFilters(code, _BYTES, self.scaling, ("r7", "r11"))

        def next_group() -> None:
            self._add_to_slot(code, "output", WORD_LANES * self.scaling.item_bytes)
            code.load_slots(r6="half", r8="groups")
            code.load_constant("r10", WORD_LANES * self.pitch)
            code("eor", "r6", "r10")
            code("str", "r6", code.slot("half"))
            code("subs", "r8", 1)
            code("str", "r8", code.slot("groups"))

        with code.per("group"), code.loop("ne", {records: self.record_bytes}, next_group):
            code.comment("Every other group of four channels scatters its own planes and those of the next.")
            code.load_slots(r6="half")
            code("cmp", "r6", 0)
            with code.unless("bne"), code.per("block"):
                self._scatter(code)
            size = self._filter_bytes
            offsets = [lane * size for lane in range(min(self.channels, WORD_LANES))]
            resident.load(records, 0, offsets, WORD_LANES * size, masked=True)
            self._passes(code, resident)
        window = f"{self.y.size}x{self.x.size}"
        summary = f"Filters channels, four at a time, with {window} windows."
        return code.build(f"filter_patches_{window}", summary, needs=(ROW_PAIRS,))

    @property
    def _filter_bytes(self) -> int:
        return PATCH * self.x.size

    @staticmethod
    def _add_to_slot(code: Code, slot: str, step: int) -> None:
        code.load_slots(r0=slot)
        code("adds", "r0", step)
        code("str", "r0", code.slot(slot))

    def _scatter(self, code: Code) -> None:
        """Two rows at a time become halfwords, which are the top of one strip and the bottom of the last."""
        upper, lower = (
            Pointer(code, name, region="input", is_aligned=self.channels % 2 == 0) for name in _WINDOWS[:2]
        )
        strips = [Pointer(code, name) for name in _WINDOWS[2:]]
        offsets, zero_points, values = VECTORS[:2], VECTORS[2], (VECTORS[4:6], VECTORS[6:])
        code("movs", "r6", 0)
        code("vidup.u16", offsets[0], "r6", 1)
        code.load_constant("r6", self.pitch)
        code("vmul.i16", offsets[0], offsets[0], "r6")
        code("movs", "r6", PATCH)
        code("vadd.i16", offsets[1], offsets[0], "r6")
        if self.y.is_padded:
            code.load_slots(r6="stage")
            code("ldr", "r6", at("r6", 4 * len(STAGE_MEMBERS)))
            code("vdup.8", zero_points, "r6")
        code.load_slots(r0="input", r8="pairs", r9="pairs_end")

        def column(index: int) -> None:
            both, second = values[index % 2]
            upper.access("vldrb.u16", both, index * self.channels)
            lower.access("vldrb.u16", second, index * self.channels)
            code("vsli.16", both, second, 8)
            if self.y.is_padded:
                code("vpsel", both, both, zero_points)
            for strip in strips:
                strip.seek(index // 2 * 2 * PATCH)
                code("vstrh.16", both, indexed(strip.register, offsets[index % 2]))

        columns = min(self.x.inputs, self.x.taps(self.x.outputs) - self.x.padding)
        steps = {upper: self.channels, lower: self.channels, **dict.fromkeys(strips, PATCH)}
        with code.per("pair"), code.loop():
            code.load_next("r8", (*_WINDOWS, "r6"))
            for row in (upper, lower):
                code("add", row.register, "r0")
            if self.y.is_padded:
                code("vmsr", "p0", "r6")
            code.repeat(columns, _UNROLL, "lr", steps, column)
            code("cmp", "r8", "r9")
        code("adds", "r0", PLANES)
        code("str", "r0", code.slot("input"))
        code.mask_lanes(range(self._filter_bytes), 1, "r6")

    def _passes(self, code: Code, resident: ResidentFilters) -> None:
        output, windows = Pointer(code, "r0", region="output"), [Pointer(code, name) for name in _WINDOWS]
        pixel_bytes, width = self.channels * self.scaling.item_bytes, self.x.outputs
        counter = "r9" if width >= 2 * _UNROLL + 2 else "lr"

        def multiply(pixel: int, channel: int) -> None:
            strip, column = divmod(pixel, width)
            offset = strip * self.strip_bytes + column * self.x.stride * PATCH
            windows[channel].access("vldrw.u32", resident.values, offset)
            resident.add_product(channel)

        def sweep() -> None:
            code.load_slots(r2="planes", r6="half")
            code("add", "r2", "r6")
            for before, window in pairwise(windows):
                code.add_constant(window.register, before.register, self.pitch)
            # A window that the tail loads is a step behind those of the head.
            for window in windows[1::2]:
                window.seek((width - 1) * self.x.stride * PATCH - self.strip_bytes)
            row_steps = {
                **dict.fromkeys(windows, self.strip_bytes),
                output: self.passes * width * pixel_bytes,
            }
            steps = {**dict.fromkeys(windows, self.x.stride * PATCH), output: pixel_bytes}
            resident.sweep(width, _UNROLL, counter, row_steps, steps, multiply)

        output.restart("output")
        code("ldr", counter, code.slot("rows"))
        if self.passes == 1:
            with code.per("sweep"):
                sweep()
            return
        again, done = code.new_label(), code.new_label()
        code("lsr", "r6", counter, 1)
        code("sub", counter, "r6")
        code.place(again)
        with code.per("sweep"):
            code("str", "r6", code.slot("odd_rows"))
            sweep()
            code("ldr", counter, code.slot("odd_rows"))
            code("cmp", counter, 0)
            code("beq", done)
        code.comment("The odd rows follow, with the weights one row lower.")
        for weights in resident.weights[: self.channels]:
            code("vshl.u32", weights, weights, 8)
        output.restart("output")
        code.add_constant("r0", "r0", width * pixel_bytes)
        code("movs", "r6", 0)
        code("b", again)
        code.place(done)
