"""One network through an oracle, the compiler, the program simulator, a C compiler and QEMU."""

import json
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import vela_lite
from tests.support.environment import require_tools
from tests.support.folders import saved
from tests.support.models import ModelBuilder
from tests.support.networks import random_backbone, random_network, with_feedback
from tests.support.oracle import assert_same, check_layers, oracle_layers, random_values
from tests.support.setups import Setup
from tests.support.temporal import temporal_network
from tests.support.tosa_files import TosaFile, run_reference
from tests.support.tosa_graphs import random_graph
from vela_lite.formats.tflite import read_tflite
from vela_lite.ir import Graph
from vela_lite.ops.scan import all_nodes
from vela_lite.passes.rewriting import with_nodes
from vela_lite.stored.folder import StoredFolder

_MOST_STEPS = 24


@dataclass(frozen=True)
class Trial:
    network: Graph | TosaFile
    setup: Setup

    @classmethod
    def draw(cls, seed):
        m = ModelBuilder([seed, 2])
        kind = m.pick(*["any"] * 7, "backbone", "backbone", "backbone", "temporal", "tosa")
        if kind == "tosa":
            file = random_graph(seed, m.between(2, 6))
            return cls(file, replace(Setup.draw(seed, file.inputs[0]), stream=None))
        if kind == "temporal":
            graph, hop = temporal_network(seed)
            return cls(graph, replace(Setup.draw(seed, graph.inputs[0]), stream=hop))
        graph = random_backbone(seed) if kind == "backbone" else random_network(seed, m.pick(3, 4, 6, 8))
        return cls(graph, Setup.draw(seed, graph.inputs[0]))._with_other_ports(m)

    @classmethod
    def load(cls, path):
        return cls(read_tflite(path.read_bytes()), Setup(**json.loads(path.with_suffix(".json").read_text())))

    def save(self, stem):
        plain = asdict(Setup(""))
        choices = {name: value for name, value in asdict(self.setup).items() if value != plain[name]}
        stem.with_suffix(".json").write_text(json.dumps(choices) + "\n")
        return self._save_model(stem)

    def check(self):
        """Raises at the first difference. Returns the compiler's report."""
        require_tools("arm-none-eabi-gcc", "qemu-system-arm", self.setup.compiler)
        samples, expected, reading = self._runs()
        with tempfile.TemporaryDirectory() as directory:
            folder = Path(directory) / "net"
            model = vela_lite.load(self._save_model(folder), **reading)
            # The folder stores these samples in place of its own, so the C runs on what the oracle ran on.
            with (
                patch("vela_lite.simulator.expectation.random_inputs", lambda _: iter(samples)),
                patch("vela_lite.api.self_check._sample_count", lambda _: len(samples)),
            ):
                report = self.setup.compile(model, folder)
            simulated = vela_lite.simulate(folder, folder / "check/vectors.npz").values()
            stored = [sample.outputs for sample in StoredFolder(folder).samples]
            for name, runs in (("simulated", zip(*simulated, strict=True)), ("stored", stored)):
                for outputs, wanted in zip(runs, expected, strict=True):
                    for index, pair in enumerate(zip(outputs, wanted, strict=True)):
                        assert_same(*pair, f"{name} output {index}")
            self.setup.verify(folder)
        return report

    def smaller(self):
        """Trials that are one step simpler: with one choice or one layer less."""
        yield from (replace(self, setup=setup) for setup in self.setup.plainer())
        graph = self.network
        for node in reversed(graph.nodes) if isinstance(graph, Graph) and len(graph.nodes) > 1 else ():
            yield replace(self, network=_without(graph, node))

    def _with_other_ports(self, m):
        graph, setup = self.network, self.setup
        match m.between(1, 10):
            case 1 if (looped := with_feedback(graph, m)) is not graph:
                return Trial(looped, replace(setup, state=(len(graph.inputs), len(looped.outputs) - 1)))
            case 2 if len(graph.inputs) > 1:
                fixed = graph.inputs[index := m.between(1, len(graph.inputs) - 1)]
                # Beside int16, weights may have a zero point only if they are computed.
                if (fixed.dtype, graph.inputs[0].dtype) != (np.int8, np.int16):
                    return Trial(graph, replace(setup, constant=index))
            case 3 if not graph.states:
                names = Counter(tensor.name for node in all_nodes(graph) for tensor in node.outputs)
                real = (node.outputs[0].name for node in graph.nodes if node.outputs[0].dtype.kind != "c")
                layers = [name for name in real if names[name] == 1]
                chosen = dict.fromkeys(m.pick(*layers) for _ in layers[:3])
                return Trial(graph, replace(setup, outputs=tuple(chosen)))
        return self

    def _save_model(self, stem):
        if isinstance(self.network, TosaFile):
            return self.network.save(stem.with_suffix(".tosa"))
        return saved(self.network, stem.with_suffix(".tflite"))

    def _runs(self):
        """The folder's inputs for consecutive runs, the oracle's outputs, and how the model is to be read."""
        graph, setup = self.network, self.setup
        if isinstance(graph, TosaFile):
            sample = graph.sample()  # the reference refuses inputs that overflow, as saturated ones may
            return [sample], [run_reference(graph, sample)], {}
        steps = graph.inputs[0].shape[1] // setup.stream + 2 if setup.stream else 0
        whole = _samples(graph, max(min(steps, _MOST_STEPS), 3))
        taken = [list(sample) for sample in whole]
        if setup.stream:
            _slide(graph.inputs[0], setup.stream, whole, taken)
        named = {tensor.name: tensor for node in graph.nodes for tensor in node.outputs}
        outputs = [named[name] for name in setup.outputs] or list(graph.outputs)
        inputs, reading = list(graph.inputs), {"outputs": setup.outputs} if setup.outputs else {}
        if setup.constant is not None:
            for sample in whole:
                sample[setup.constant] = whole[0][setup.constant]
            reading = {"constants": {inputs.pop(setup.constant).name: whole[0][setup.constant]}}
        if setup.state:
            index, output = setup.state
            _feed_back(graph, index, outputs.pop(output), whole)
            reading = {"states": {inputs.pop(index).name: f"output{output}"}}
        layers = oracle_layers(graph, whole)
        check_layers(graph, whole, layers)
        samples = [[sample[graph.inputs.index(tensor)] for tensor in inputs] for sample in taken]
        return samples, [[values[tensor] for tensor in outputs] for values in layers], reading


def _samples(graph, count):
    """Random ones, but the second has the lowest and highest values mixed, and the third the lowest alone."""
    rng = np.random.default_rng(0)
    samples = [[random_values(rng, t.shape, t.dtype) for t in graph.inputs] for _ in range(count)]
    for index, tensor in enumerate(graph.inputs):
        if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
            limits = np.iinfo(tensor.dtype)
            samples[1][index] = np.where(samples[1][index] % 2, limits.min, limits.max).astype(tensor.dtype)
            samples[2][index] = np.full(tensor.shape, limits.min, tensor.dtype)
    return samples


def _zeros(tensor):
    return np.full(tensor.shape, tensor.quantisation.zero_point if tensor.quantisation else 0, tensor.dtype)


def _slide(tensor, hop, whole, taken):
    """Leaves the folder only the new frames of each sample, and gives the oracle the latest window."""
    window = _zeros(tensor)
    for oracles, folders in zip(whole, taken, strict=True):
        folders[0] = folders[0][:, :hop].copy()
        oracles[0] = window = np.concatenate([window[:, hop:], folders[0]], axis=1)


def _feed_back(graph, index, output, samples):
    value = _zeros(graph.inputs[index])
    for count, sample in enumerate(samples, 1):
        sample[index] = value
        value = oracle_layers(graph, samples[:count])[-1][output]


def _without(graph, dropped):
    """What the node computed becomes an input, and what only it read becomes an output."""
    nodes = [node for node in graph.nodes if node is not dropped]
    states = tuple(state for state in graph.states if state.next not in dropped.outputs)
    read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
    inputs = tuple(tensor for tensor in graph.inputs + dropped.outputs if tensor in read)
    internal = {*read, *(state.next for state in states)}
    outputs = tuple(tensor for node in nodes for tensor in node.outputs if tensor not in internal)
    return with_nodes(Graph((), inputs, outputs, states), nodes)
