"""Random networks through an oracle, the compiler, the simulators, a C compiler and QEMU.

    python -m benchmarks.differential LOG --networks 3000   runs the seeds that LOG lacks, and sums it up
    python -m benchmarks.differential LOG --shrink 1234     saves the smallest failing part of one, beside LOG

A seed decides the network, the target, the options, the C compiler and its flags.
A seed that failed runs again, so the same command confirms a fix.
"""

import argparse
import json
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.common import print_heading, print_row
from tests.support.differential import Trial
from tests.support.tosa_files import TosaFile
from vela_lite import find_target
from vela_lite.errors import Note

OPTIONS = (
    "ram",
    "flash",
    "keep_inputs",
    "external_io",
    "read_rows",
    "stream",
    "outputs",
    "constant",
    "state",
)


def outcome(trial: Trial) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore", category=Note):
            report = trial.check()
    except Exception as error:
        return {"fault": f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"}
    return {"layers": len(report.layers), "kernels": sorted({layer.kernel for layer in report.layers} - {""})}


def outcome_of_seed(seed: int) -> dict[str, Any]:
    trial = Trial.draw(seed)
    return {"tosa": isinstance(trial.network, TosaFile)} | asdict(trial.setup) | outcome(trial)


def run(log: Path, seeds: range) -> list[dict[str, Any]]:
    """Works in a second process, since the oracle aborts on some of what it dislikes."""
    log.touch()
    records = {record["seed"]: record for record in map(json.loads, log.read_text().splitlines())}
    worker = ProcessPoolExecutor(1)
    for seed in seeds:
        if seed in records and "fault" not in records[seed]:
            continue
        try:
            records[seed] = {"seed": seed} | worker.submit(outcome_of_seed, seed).result()
        except BrokenProcessPool:
            records[seed], worker = {"seed": seed, "fault": "the process died"}, ProcessPoolExecutor(1)
        with log.open("a") as file:
            print(json.dumps(records[seed]), file=file)
        if "fault" in records[seed]:
            print(seed, records[seed].get("target"), records[seed]["fault"], flush=True)
    worker.shutdown()
    return [records[seed] for seed in seeds]


def kind_of_fault(trial: Trial) -> str:
    """The first words of the message, without the numbers and paths that change as a trial shrinks."""
    return " ".join(re.sub(r"\S*/\S*|\d+", "", outcome(trial).get("fault", "")).split()[:3])


def shrink(trial: Trial, fault: str) -> Trial:
    for smaller in trial.smaller():
        if kind_of_fault(smaller) == fault:
            return shrink(smaller, fault)
    return trial


def groups_of(record: dict[str, Any]) -> list[str]:
    target = find_target(record["target"])
    family = target.npu.accelerator.rpartition("-")[0] if target.npu else target.core.isa.name.lower()
    options = [name for name in OPTIONS if record[name] is not None and record[name] is not False]
    return [
        "all",
        f"target: {family}",
        f"format: {'tosa' if record['tosa'] else 'tflite'}",
        f"compiler: {record['compiler']}",
        f"optimise: {record['optimise']}",
        *(f"flag: {flag}" for flag in record["flags"].split()),
        *(f"option: {name}" for name in options if record[name] not in ((), [])),
    ]


def print_summary(passed: list[dict[str, Any]]) -> None:
    groups: dict[str, list[dict[str, Any]]] = {}
    for record in passed:
        for title in groups_of(record):
            groups.setdefault(title, []).append(record)
    print_heading("passed with", "networks", "layers", "kernels")
    for title, group in sorted(groups.items()):
        kernels = {kernel for record in group for kernel in record["kernels"]}
        print_row(title, len(group), sum(record["layers"] for record in group), len(kernels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path, help="a JSON line for each network that has run")
    parser.add_argument("--networks", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--shrink", type=int, metavar="SEED")
    arguments = parser.parse_args()
    if arguments.shrink is not None:
        trial = Trial.draw(arguments.shrink)
        smallest = shrink(trial, kind_of_fault(trial) or sys.exit("That seed passes."))
        print(smallest.save(arguments.log.with_name(f"seed{arguments.shrink}")), outcome(smallest)["fault"])
        return
    records = run(arguments.log, range(arguments.first, arguments.first + arguments.networks))
    print_summary([record for record in records if "fault" not in record])
    if failed := [record["seed"] for record in records if "fault" in record]:
        sys.exit(f"{len(failed)} failed, with the seeds {failed}")


if __name__ == "__main__":
    main()
