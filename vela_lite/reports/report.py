"""The facts about a compiled model. Every other report prints these."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from vela_lite.arm import estimate
from vela_lite.ir import Origin, Program, ReadRows, Tensor
from vela_lite.ir.program import Call, CpuLayer, Extent, LoopLayer, NpuJob
from vela_lite.target import Target
from vela_lite.templating import counted


@dataclass(frozen=True)
class PortReport:
    name: str
    dtype: str
    shape: tuple[int, ...]
    scale: float | None
    zero_point: int | None

    @staticmethod
    def of(tensor: Tensor) -> "PortReport":
        quantisation = tensor.quantisation
        pair = (quantisation.scale, quantisation.zero_point) if quantisation else (None, None)
        return PortReport(tensor.name, tensor.dtype.name, tensor.shape, *pair)


@dataclass(frozen=True)
class LayerReport:
    """A layer of the program, or an operator of the model that needs none."""

    layer: int | None  # its number in the C, the hooks and `verify`
    position: int  # of the operator in the model
    operator: str
    name: str
    placement: Literal["cpu", "npu", "none"]
    reason: str
    output: str = ""
    kernel: str = ""
    macs: int = 0
    instructions: int = 0  # estimated, on the CPU
    cpu_cycles: int = 0  # estimated, without wait states
    cycles: int = 0  # modelled, on the NPU
    limit: str = ""  # what bounds those cycles
    constant_bytes: int = 0


@dataclass(frozen=True)
class BufferReport:
    name: str
    area: str
    offset: int
    size: int
    first_layer: int
    last_layer: int

    @staticmethod
    def of(extent: Extent) -> "BufferReport":
        place, first = extent.place, extent.layers.start
        last = max(extent.layers, default=first)
        return BufferReport(extent.name, place.area, place.offset, extent.size, first, last)


@dataclass(frozen=True)
class TradeOff:
    ram_bytes: int
    cost: int  # estimated CPU cycles, plus modelled NPU cycles


@dataclass(frozen=True)
class FlashTradeOff:
    flash_bytes: int  # constants plus code
    cost: int


@dataclass(frozen=True)
class Streaming:
    hop: int
    window: int  # frames
    streamed_layers: int  # the others compute their whole window
    gain: float  # how many times less a step costs than a run on the whole window, by estimate


@dataclass(frozen=True)
class StreamingAdvice:
    """`inspect` gives this for a model whose input may be a window in time."""

    hop: int
    gain: float  # how many times fewer multiplications a step would take


@dataclass(frozen=True, kw_only=True)
class Report:
    """`report.json` has the same fields. Nothing in it was measured on silicon."""

    format: int = 1  # since fields have only been added
    name: str
    target: str
    arena_bytes: int
    state_bytes: int
    fast_bytes: int = 0
    constant_bytes: int
    stream_bytes: int = 0  # the share of the constants that is NPU commands
    code_bytes: int = 0  # like the stack, a bound for GCC or Clang at -O2; 0 for a file that Vela compiled
    stack_bytes: int = 0
    cpu_layers: int
    npu_layers: int
    npu_cycles: int | None = None  # modelled; None without an NPU
    cpu_instructions: int = 0  # estimated
    cpu_cycles: int = 0  # estimated, without wait states
    cpu_milliseconds: float | None = None  # those cycles, where the core's clock is known
    inputs: tuple[PortReport, ...]
    outputs: tuple[PortReport, ...]
    layers: tuple[LayerReport, ...]
    buffers: tuple[BufferReport, ...] = ()
    trade_offs: tuple[TradeOff, ...] = ()
    flash_trade_offs: tuple[FlashTradeOff, ...] = ()
    findings: tuple[str, ...] = ()  # hazards in a command stream that another compiler made
    streaming: Streaming | None = None
    streaming_advice: StreamingAdvice | None = None

    @property
    def cost(self) -> int:
        """The time of a run, in the unit of `TradeOff`."""
        return self.cpu_cycles + (self.npu_cycles or 0)

    def to_json(self) -> str:
        known = {key: value for key, value in asdict(self).items() if value is not None}
        return json.dumps(known, indent=1) + "\n"


def report_on(
    program: Program, name: str, target: Target, origins: Sequence[Origin], trade_offs: Sequence[TradeOff]
) -> Report:
    """Describes a program. `origins` are the model's operators."""
    layers = list(_layer_reports(program, target))
    on_cpu, on_npu = (
        {layer.position for layer in layers if layer.placement == unit} for unit in ("cpu", "npu")
    )
    busy = {layer.position for layer in layers}
    idle = [
        LayerReport(None, origin.position, origin.operator, origin.name, "none", "a view, or folded away")
        for origin in origins
        if origin.position not in busy
    ]
    cpu_cycles = sum(layer.cpu_cycles for layer in layers)
    npu_cycles = sum(job.cycles for job in program.flat_steps if isinstance(job, NpuJob))
    return Report(
        name=name,
        target=target.name,
        arena_bytes=program.arena_bytes,
        state_bytes=program.state_bytes,
        fast_bytes=program.fast_bytes,
        constant_bytes=program.constant_bytes,
        stream_bytes=sum(program.area_bytes(job.payload) for job in program.jobs),
        cpu_layers=len(on_cpu) - program.reads_rows,
        npu_layers=len(on_npu - on_cpu),
        npu_cycles=npu_cycles if target.npu else None,
        cpu_instructions=sum(layer.instructions for layer in layers),
        cpu_cycles=cpu_cycles,
        cpu_milliseconds=round(1000 * cpu_cycles / clock, 4) if (clock := target.core.clock_hz) else None,
        inputs=tuple(PortReport.of(port.tensor) for port in program.inputs),
        outputs=tuple(PortReport.of(port.tensor) for port in program.outputs),
        layers=tuple(sorted(layers + idle, key=lambda layer: layer.position)),
        buffers=tuple(map(BufferReport.of, program.extents)),
        trade_offs=tuple(trade_offs),
    )


def with_sizes(
    report: Report, code_bytes: int, stack_bytes: int, curve: Sequence[tuple[int, float]]
) -> Report:
    """Adds code and stack to a report. `curve` has each choice of kernels' flash and cycles."""
    points = [(size, round(cycles)) for size, cycles in curve]
    best: list[FlashTradeOff] = []
    for size, cost in sorted([*points, (report.constant_bytes + code_bytes, report.cost)]):
        if not best or cost < best[-1].cost:
            best.append(FlashTradeOff(size, cost))
    return replace(report, code_bytes=code_bytes, stack_bytes=stack_bytes, flash_trade_offs=tuple(best))


def _layer_reports(program: Program, target: Target) -> Iterator[LayerReport]:
    bands = Counter((call.layer, len(call.rows)) for call in program.flat_steps if isinstance(call, Call))
    instructions, cycles = Counter[int](), Counter[int]()
    for (index, rows), calls in bands.items():
        call = estimate(program.kernel(index), rows)
        instructions[index] += calls * round(call.instructions)
        cycles[index] += calls * round(call.cycles)
    shared: set[str] = set()  # an array that layers share counts for the first
    for index, layer in enumerate(program.layers):
        node = layer.node
        identity = (index, node.origin.position, node.origin.operator, node.origin.name)
        output, macs = node.output.type_name, node.op.macs(node) * (program.rounds_of(index) or 1)
        if isinstance(layer, LoopLayer):
            loop = next(loop for loop in program.loops if loop.layer == index)
            reason = f"a loop of {loop.rounds} rounds over the next {counted(len(loop.layers), 'layer')}"
            yield LayerReport(*identity, "none", reason, output)
        elif isinstance(layer, CpuLayer):
            arrays = {name for _, name in layer.constants} - shared
            shared |= arrays
            reason = layer.reason or ("" if target.npu else "the target has no NPU")
            yield LayerReport(
                *identity,
                "cpu",
                "your reader supplies the input" if isinstance(node.op, ReadRows) else reason,
                output,
                layer.kernel.routine().name,
                macs,
                instructions[index],
                cycles[index],
                constant_bytes=sum(map(program.area_bytes, arrays)),
            )
        else:
            yield LayerReport(
                *identity,
                "npu",
                "the NPU computes it exactly",
                output,
                macs=macs,
                cycles=layer.cycles,
                limit=layer.limit,
                constant_bytes=layer.constant_bytes,
            )
