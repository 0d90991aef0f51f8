"""Memory, size, start-up, and the rates of capturing and of live runs.

python benchmarks/scale.py [memory] [capturing] [starting] [live] [collectives]
                           [largest] [examples] [grown]
"""

import json
import statistics
import struct
import sys
import tempfile
from pathlib import Path

from measure import LARGE, RDMALAB, REFERENCE, Permutation, measure, require_compiled

PACKET_BLOCK = 6
UNCAPTURED = ("--capture", "none")
RING = """
topology = {kind = "rail", hosts = 64, rails = 8, spines = 32, hosts_per_leaf = 32, \
rate = "400Gbps", delay = "100ns"}
workload = [{kind = "collective", op = "allreduce", size = "64MiB"}]
"""
# The run alone: `rdmalab run` would go on to analyse the captures.
CAPTURE = """
import pathlib, sys
from emu.runners.embedded import run_embedded
from emu.results.request import RunRequest
from rdmalab.runs.source import load_source
scenario = load_source("permutation.toml").resolve(sys.argv[1], {"run.snap_length": 0})
pathlib.Path("captures").mkdir(exist_ok=True)
hosts = scenario.topology.hosts
request = RunRequest(name="", scenario_name="", settings={}, captured_nodes=hosts, folder=".")
run_embedded(scenario, request, lambda: False)
"""


def memory(folder: Path) -> None:
    for label, workload, fabric in [
        ("1,024 hosts", LARGE, "roce-pfc"),
        ("8,192 hosts", Permutation(32, 256_000), "roce-pfc"),
        ("8,192 hosts", Permutation(32, 256_000), "infiniband"),
        ("16 hosts, 40 MB each", Permutation(4, 40_000_000), "roce"),
        ("16 hosts, 400 MB each", Permutation(4, 400_000_000), "roce"),
    ]:
        usage, _ = workload.run(folder, "--fabric", fabric, *UNCAPTURED)
        print(f"{label}, {fabric}: {usage.cpu_seconds:.1f} CPU s, {usage.peak_mb:.0f} MB")


def largest(folder: Path) -> None:
    shape = 'kind = "rail"\nhosts = 12500\nrails = 8\nradix = 128\nrate = "400Gbps"\n'
    each = '[[workload]]\nkind = "permutation"\nrandom = true\nsize = "256KB"\nrail = {}\n'
    (folder / "largest.toml").write_text(
        f"[topology]\n{shape}{''.join(map(each.format, range(8)))}"
    )
    usage = measure([*RDMALAB, "run", "largest.toml", "--fabric", "roce", *UNCAPTURED], folder)
    print(f"100,000 NICs, roce: {usage.cpu_seconds:.0f} CPU s, {usage.peak_mb:,.0f} MB")


def collectives(folder: Path) -> None:
    """Packet by packet, in turn with the long flows on the same fabric."""
    (folder / "ring.toml").write_text(RING)
    command = [*RDMALAB, "run", "ring.toml", "--fabric", "roce", "--json", *UNCAPTURED]
    rates = []
    for _ in range(3):
        flows, result = REFERENCE.run(folder, "--fabric", "roce", *UNCAPTURED)
        ring = measure(command, folder)
        hops = [each["totals"]["packet_hops"] for each in (result, json.loads(ring.output))]
        rates.append((hops[0] / flows.cpu_seconds / 1e6, hops[1] / ring.cpu_seconds / 1e6))
    of_flows, of_ring = map(statistics.median, zip(*rates, strict=True))
    print(
        f"M packet-hops a CPU second: {of_flows:.2f} for long flows, {of_ring:.2f} for a ring on "
        f"512 GPUs, which is {of_ring / of_flows:.2f} of that"
    )


def _fast_forward(folder: Path, example: str, fabric: str, *options: str) -> None:
    usage = measure([*RDMALAB, "run", example, "--fabric", fabric, "--json", *options], folder)
    result = json.loads(usage.output)
    print(
        f"{example}, {result['jobs'][0]['ranks']:,} GPUs, {fabric}: {usage.cpu_seconds:.0f} CPU s, "
        f"{usage.peak_mb:,.0f} MB, {result['fast_forward']['skipped_share']:.2%} skipped"
    )


def examples(folder: Path) -> None:
    for example in ("llama-2048", "moe-2048"):
        for fabric in ("infiniband", "roce", "roce-adaptive", "uet"):
            _fast_forward(folder, example, fabric)


def grown(folder: Path) -> None:
    _fast_forward(folder, "llama-2048", "roce-adaptive", "--set", "topology.hosts=2048")


def frames_in(capture: Path) -> int:
    data, at, frames = capture.read_bytes(), 0, 0
    while at < len(data):
        kind, length = struct.unpack_from("<II", data, at)
        at, frames = at + length, frames + (kind == PACKET_BLOCK)
    capture.unlink()
    return frames


def capturing(folder: Path) -> None:
    Permutation(4, 40_000_000).run(folder, *UNCAPTURED)
    for fabric in ("roce", "infiniband"):
        usage = measure([sys.executable, "-P", "-c", CAPTURE, fabric], folder)
        rate = sum(map(frames_in, folder.glob("captures/*"))) / usage.cpu_seconds
        print(f"whole frames captured, {fabric}: {rate:,.0f} a CPU second")


def starting(folder: Path) -> None:
    for options in ((), UNCAPTURED):
        command = [*RDMALAB, "run", "write", *options]
        seconds = statistics.median(measure(command, folder).wall_seconds for _ in range(7))
        print(f"rdmalab run write {' '.join(options)}: {seconds:.2f} s")


def live(folder: Path) -> None:
    for fabric in ("roce", "infiniband"):
        usage, result = Permutation(4, 4_000_000).run(
            folder, "--fabric", fabric, "--live", *UNCAPTURED
        )
        rate = result["live"]["frames"] / usage.cpu_seconds
        print(f"live, {fabric}: {rate:,.0f} frames a CPU second")


if __name__ == "__main__":
    require_compiled()
    with tempfile.TemporaryDirectory() as name:
        usual = (memory, capturing, starting, live, collectives)
        parts = (*usual, largest, examples, grown)  # the last three take minutes and gigabytes
        if not set(sys.argv[1:]) <= {part.__name__ for part in parts}:
            sys.exit(__doc__)
        for part in parts:
            if part.__name__ in sys.argv or (len(sys.argv) == 1 and part in usual):
                part(Path(name))
