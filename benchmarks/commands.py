"""Runs perftest with its defaults: its CPU time, its figure beside a built-in workload's, and
whether it repeats under load. Needs perftest.

    python benchmarks/commands.py [REPEATS]
"""

import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import RDMALAB, Usage, measure, require_compiled

TIMED_RUNS = 9
WIRES = ("infiniband", "roce")
MESSAGES, MESSAGE_BYTES = 5000, 65536
BULK = f'kind="flow", src="h1", dst="h0", size={MESSAGES * MESSAGE_BYTES}, message_size=65536'
ONE_WAY = 'kind="collective", op="sendrecv", size=4, algorithm="direct"'


def run(folder: Path, fabric: str, *options: str) -> tuple[Usage, dict]:
    command = [*RDMALAB, "run", "pair", "--fabric", fabric, "--json", "--out", str(folder)]
    usage = measure([*command, *options])
    return usage, json.loads(usage.output)


def perftest(folder: Path, fabric: str, command: str) -> tuple[Usage, dict]:
    return run(folder, fabric, f"--on=h0={command}", f"--on=h1={command} h0")


def figure(result: dict, column: int) -> float:
    table = result["programs"][1]["output"].partition("#bytes")[2].splitlines()
    return float(table[1].split()[column])


def fingerprint(folder: Path, result: dict) -> str:
    digest = hashlib.sha256(json.dumps(result["programs"]).encode())
    for capture in sorted(folder.glob("captures/*")):
        digest.update(capture.read_bytes())
    return digest.hexdigest()


def compare(folder: Path, fabric: str) -> None:
    flow = f"--set=workload=[{{{BULK}}}]"
    bulk = run(folder, fabric, flow)[1]
    mebibytes = MESSAGES * MESSAGE_BYTES / 2**20 / bulk["flows"][0]["fct_ns"] * 1e9
    one_way = run(folder, fabric, f"--set=workload=[{{{ONE_WAY}}}]")[1]["collectives"][0]["time_ns"]
    for command, column, unit, built_in in (
        ("ib_write_bw", 3, "MiB/s", mebibytes),
        ("ib_send_lat", 4, "us", one_way / 1000),
        ("ib_write_lat", 4, "us", one_way / 1000),
    ):
        seconds, ratios = [], []
        for _ in range(TIMED_RUNS):
            usage, result = perftest(folder, fabric, command)
            seconds.append(usage.cpu_seconds)
            ratios.append(usage.cpu_seconds / run(folder, fabric, flow)[0].cpu_seconds)
        printed = figure(result, column)
        print(
            f"{fabric:10} {command:12} {printed:9.2f} {unit:5} {printed / built_in - 1:+.2%} from "
            f"the built-in workload; {statistics.median(seconds):.1f} s of CPU "
            f"({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{statistics.median(ratios):.1f} times the built-in flow's"
        )


def repeat(folder: Path, fabric: str, repeats: int) -> None:
    with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) as load:
        try:
            for command in ("ib_write_bw", "ib_send_lat", "ib_write_lat"):
                runs = (perftest(folder, fabric, command)[1] for _ in range(repeats))
                kinds = {fingerprint(folder, result) for result in runs}
                print(f"{fabric:10} {command:12} {repeats} loaded runs, {len(kinds)} distinct")
        finally:
            load.kill()


if __name__ == "__main__":
    require_compiled()
    with tempfile.TemporaryDirectory() as scratch:
        for wire in WIRES:
            compare(Path(scratch), wire)
        for wire in WIRES if len(sys.argv) > 1 else ():
            repeat(Path(scratch), wire, int(sys.argv[1]))
