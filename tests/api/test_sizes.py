"""A report's bounds on code and stack hold after linking, and a flash budget holds with them."""

import re
from dataclasses import replace

import pytest

import vela_lite
from tests.support.environment import corpus_file, require_tools
from tests.support.folders import call, saved, small_cnn
from tests.support.loops import gru_graph
from tests.support.models import ModelBuilder
from vela_lite import RefusedError
from vela_lite.run.boards import board_for
from vela_lite.run.toolchain import Toolchain
from vela_lite.templating import render

# Runs the network once on a painted stack, and prints how deep that was used.
MAIN = r"""
#include "net.h"
static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(64)));
static uint8_t state[NET_STATE_BYTES + 1] __attribute__((aligned(64)));
static void semihost(int operation, const void *argument) {
    register int r0 __asm("r0") = operation;
    register const void *r1 __asm("r1") = argument;
    __asm volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}
__attribute__((noinline)) static void run(void) {
    static net_t net;
    volatile uint32_t *top, *deepest;
    #pragma GCC unroll 1
    for (int i = 0; i < NET_ARENA_BYTES; i++) ((volatile uint8_t *)arena)[i] = (uint8_t)(i * 7 % 63);
    net_init(&net, arena, state);
    __asm volatile("mov %0, sp" : "=r"(top));
    #pragma GCC unroll 1
    for (deepest = top - 2000; deepest < top; deepest++) *deepest = 0xC0FFEE11;
    net_run(&net);
    #pragma GCC unroll 1
    for (deepest = top - 2000; *deepest == 0xC0FFEE11;) deepest++;
    #pragma GCC unroll 1
    while (deepest++ < top) semihost(4, "#");
    semihost(0x18, (void *)0x20026);
}
void reset_handler(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
#endif
    run();
}
extern char stack_top[];
__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, (void *)reset_handler};
"""


def unlike_layers(dtype="int8"):
    """No network that the rates were measured on has these shapes."""
    m = ModelBuilder(5)
    x = m.conv(m.input((1, 12, 12, 3), dtype), 16, size=3)
    for channels, stride in ((24, 2), (20, 1), (32, 1)):
        x = m.conv(m.depthwise(x, stride=stride), channels)
    return m.graph(m.dense(m.reshape(m.max_pool(x), (1, -1)), 10))


def linked(folder, target, compiler):
    """The flash and the stack that a whole firmware takes."""
    require_tools("arm-none-eabi-gcc", "qemu-system-arm", compiler)
    board, work = board_for(vela_lite.find_target(target).core), folder.parent
    (work / "main.c").write_text(MAIN)
    (work / "link.ld").write_text(render("harness/link.ld.j2", board=board, sections=[], skew=0))
    toolchain = Toolchain(board, compiler)
    objects = toolchain.compile([work / "main.c", *folder.glob("*.c")], [f"-I{folder}"], work)
    toolchain.link(objects, work / "link.ld", work / "image.elf")
    text, data, _ = call("arm-none-eabi-size", work / "image.elf").splitlines()[1].split(None, 2)
    qemu = [
        "qemu-system-arm",
        "-M",
        *board.machine.split(),
        "-display",
        "none",
        "-serial",
        "none",
        "-semihosting",
    ]
    return int(text) + int(data), 4 * call(*qemu, "-kernel", work / "image.elf").count("#")


GRAPHS = {
    "int8": unlike_layers,
    "int16": lambda: unlike_layers("int16"),
    "float": lambda: unlike_layers("float32"),
    "loop": lambda: gru_graph(7, "float32", depth=9),
}
QUICK = [("int8", "cortex-m0plus", "gcc"), ("int8", "cortex-m4", "clang-19"), ("loop", "cortex-m55", "gcc")]
BUILDS = [
    pytest.param(*build, marks=() if build in QUICK else pytest.mark.slow)
    for graph in GRAPHS
    for core in ("m0plus", "m3", "m4", "m7", "m33", "m55")
    for build in ((graph, f"cortex-{core}", compiler) for compiler in ("gcc", "clang-19", "clang-22"))
]


@pytest.mark.parametrize(("graph", "target", "compiler"), BUILDS)
def test_the_bounds_hold_after_linking(tmp_path, graph, target, compiler):
    """If this fails after a change to a kernel's C, run `python -m benchmarks.size_rates`."""
    report = vela_lite.compile(saved(GRAPHS[graph](), tmp_path / "net.tflite"), target, tmp_path / "net")
    flash, stack = linked(tmp_path / "net", target, compiler)
    assert flash <= report.constant_bytes + report.code_bytes
    assert 0 < stack <= report.stack_bytes
    if graph == "int8":
        assert report.constant_bytes + report.code_bytes < 1.2 * flash
        assert report.stack_bytes <= stack + 512


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return vela_lite.load(saved(unlike_layers(), tmp_path_factory.mktemp("sizes") / "net.tflite"))


def flash_of(report):
    return report.constant_bytes + report.code_bytes


def least_flash(model, target, **options):
    with pytest.raises(
        RefusedError, match=r"\d+ for constants and \d+ for code, and the budget is 99"
    ) as refusal:
        vela_lite.inspect(model, target, flash_budget=99, **options)
    return int(re.search(r"at least (\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("target", ["cortex-m4", pytest.param("cortex-m55", marks=pytest.mark.slow)])
def test_a_tight_budget_picks_smaller_kernels_before_it_refuses(model, tmp_path, target):
    fastest, least = vela_lite.inspect(model, target), least_flash(model, target)
    roomy = vela_lite.inspect(model, target, flash_budget=flash_of(fastest))
    assert replace(roomy, flash_trade_offs=fastest.flash_trade_offs) == fastest
    assert least <= roomy.flash_trade_offs[0].flash_bytes <= 1.1 * least
    budget = (flash_of(fastest) + least) // 2
    middle = vela_lite.compile(model, target, tmp_path / "net", flash_budget=budget)
    smallest = vela_lite.inspect(model, target, flash_budget=least)
    assert flash_of(smallest) <= least < flash_of(middle) <= budget < flash_of(fastest)
    assert fastest.cpu_cycles < middle.cpu_cycles < smallest.cpu_cycles
    assert linked(tmp_path / "net", target, "gcc")[0] <= budget
    vela_lite.verify(tmp_path / "net", "qemu")
    assert 'id="flash-trade-offs"' in (tmp_path / "net/report.html").read_text()
    with pytest.raises(RefusedError, match=": 1 are missing"):
        vela_lite.inspect(model, target, flash_budget=least - 1)


def test_the_least_flash_that_a_report_offers_is_accepted():
    model = corpus_file("models/mlperf_kws_int8.tflite")
    offered = vela_lite.inspect(model, "cortex-m55", flash_budget=1 << 20).flash_trade_offs[0].flash_bytes
    assert flash_of(vela_lite.inspect(model, "cortex-m55", flash_budget=offered)) <= offered


def test_both_budgets_hold_together(model):
    lean = vela_lite.inspect(model, "cortex-m4", optimise="ram")
    report = vela_lite.inspect(
        model, "cortex-m4", ram_budget=lean.arena_bytes, flash_budget=flash_of(lean) - 2000
    )
    assert report.arena_bytes <= lean.arena_bytes
    assert flash_of(report) <= flash_of(lean) - 2000


@pytest.mark.parametrize("name", ["cortex-m4", "ethos-u55-128"])
def test_a_targets_flash_must_hold_the_code_too(tmp_path, name):
    model, target = saved(small_cnn(), tmp_path / "net.tflite"), vela_lite.find_target(name)
    constants = vela_lite.inspect(model, target).constant_bytes
    with pytest.raises(RefusedError, match=f"for code, and {name} has {constants + 100}"):
        vela_lite.inspect(model, replace(target, flash_bytes=constants + 100), flash_budget="1M")
    with pytest.raises(RefusedError, match="the flash budget 'lots' is no size"):
        vela_lite.inspect(model, target, flash_budget="lots")


def test_the_keyword_spotter_fits_40000_bytes_and_not_24000():
    model = corpus_file("models/mlperf_kws_int8.tflite")
    assert flash_of(vela_lite.inspect(model, "cortex-m4", flash_budget=40_000)) <= 40_000
    with pytest.raises(RefusedError, match="the budget is 24000"):
        vela_lite.inspect(model, "cortex-m4", flash_budget=24_000)


def test_a_widely_dilated_depthwise_layer_takes_little_code(tmp_path):
    m = ModelBuilder()
    m.depthwise(m.input((1, 1, 600, 16)), (1, 3), dilation=(1, 256))
    assert vela_lite.inspect(saved(m.graph(), tmp_path / "net.tflite"), "cortex-m4").code_bytes < 5000
