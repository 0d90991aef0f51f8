"""Fast forward's communication times beside those of full runs.

    python benchmarks/fast_forward.py [--cases ring,llm] [--fabrics roce,uet] [--keep FILE]
                                      [--unseen] [--trials] [--large]

`--unseen` takes a second set of small cases, with other shapes and faults. `--trials` treats
the `llm` cases as too large to run in full. `--large` takes jobs that are, and each of their full
runs takes minutes. `--keep` stores the full runs' figures, so that a second run repeats only the
fast ones. It exits 1 if the median error is over 2%, the worst is over 5%, or two fabrics 10% apart
change places.
"""

import argparse
import json
import statistics
import sys
import time
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from measure import require_compiled

import rdmalab
from emu.scenario import cost
from emu.scenario.presets import FABRICS
from protocols.clock import NANOSECOND
from topologies.input.units import DURATION

LEAF_SPINE = {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 4}
RAIL = {"kind": "rail", "hosts": 8, "rails": 2, "spines": 2, "hosts_per_leaf": 2}
RING = {"kind": "collective", "size": "128MiB", "placement": "random"}
EVEN_HOSTS = [f"h{at}" for at in range(0, 16, 2)]
INCAST = {"kind": "incast", "senders": ["h1", "h5", "h9"], "dst": "h13", "size": "64MiB"}
CUT = {"kind": "link-down", "link": ["leaf0", "spine1"], "at": "6ms"}
MODEL = {"kind": "llm", "layers": 8, "hidden": 1024, "ffn": 2048, "vocabulary": 4096}
PIPELINE = {"tp": 2, "pp": 4, "microbatches": 24, "sharding": "optimizer", "sequence": 4096}
EXPERTS = {"experts": 8, "active_experts": 2, "ep": 4, "pp": 2, "microbatches": 4, "sequence": 1024}
# These have the rates and proportions of the examples with 2,048 GPUs.
FAST_RAIL = RAIL | {"rate": "400Gbps", "delay": "150ns", "hosts_per_leaf": 4, "spines": 4}
NDR = {"topology": FAST_RAIL, "fabric": {"profile": "ndr"}}
LARGE = MODEL | {"hidden": 2048, "sequence": 2048, "sharding": "optimizer", "chunk": "1MiB"}
MIXTURE = LARGE | {"layers": 2, "experts": 16, "active_experts": 4, "ffn": 1024, "efficiency": 0.2}
SCATTERED = LARGE | {"layers": 6, "tp": 2, "pp": 2, "microbatches": 4, "placement": "random"}
WITH_TRIALS = ["infiniband", "roce", "roce-pfc", "roce-adaptive", "uet", "srd"]

CASES = {
    "ring": {"topology": LEAF_SPINE, "workload": [RING]},
    "alltoall": {"topology": LEAF_SPINE, "workload": [RING | {"op": "alltoall"}]},
    "incast": {
        "topology": LEAF_SPINE,
        "workload": [RING | {"hosts": EVEN_HOSTS}, INCAST | {"start": "3ms"}],
    },
    "cut": {"topology": LEAF_SPINE, "workload": [RING | {"placement": "linear"}], "fault": [CUT]},
    "repeats": {"topology": LEAF_SPINE, "workload": [RING | {"size": "4MiB", "iterations": 16}]},
    "nccl": {
        "topology": RAIL | {"rate": "400Gbps"},
        "fabric": {"profile": "ndr"},
        "workload": [RING | {"size": "256MiB"}],
    },
    "llm": {"topology": RAIL, "workload": [MODEL | PIPELINE | {"efficiency": 0.2}]},
    "moe": {"topology": RAIL, "workload": [MODEL | EXPERTS | {"ffn": 512, "efficiency": 0.05}]},
    "experts": NDR | {"workload": [MIXTURE | {"ep": 8, "pp": 2, "microbatches": 5}]},
    "replicas": NDR | {"workload": [MIXTURE | {"ep": 4, "pp": 2, "microbatches": 4}]},
    "scattered": NDR | {"workload": [SCATTERED | {"ffn": 4096}]},
}
UNSEEN = {
    "stages": NDR
    | {
        "topology": FAST_RAIL | {"hosts": 12, "rails": 1},
        "workload": [MIXTURE | {"layers": 3, "ep": 4, "pp": 3, "microbatches": 6}],
    },
    "wide": {
        "topology": LEAF_SPINE | {"rate": "200Gbps"},
        "workload": [
            MIXTURE | {"ep": 8, "sequence": 1024, "microbatches": 2, "placement": "random"}
        ],
    },
    "spine": NDR
    | {
        "workload": [SCATTERED | {"algorithm": "nccl", "chunk": "128KiB", "iterations": 2}],
        "fault": [{"kind": "switch-down", "switch": "spine1", "at": "3ms"}],
    },
    "slowed": NDR
    | {
        "topology": FAST_RAIL | {"hosts": 12},
        "workload": [SCATTERED | {"layers": 4, "hidden": 1024, "ffn": 4096, "tp": 1}],
        "fault": [{"kind": "link-degraded", "link": ["leaf1", "spine0"], "rate": "100Gbps"}],
    },
}
SCATTERED_RAILS = {"kind": "rail", "rails": 2, "radix": 16, "rate": "400Gbps", "delay": "150ns"}
REAL = {"kind": "llm", "pp": 2, "sharding": "optimizer", "placement": "random", "chunk": "1MiB"}
REAL_EXPERTS = {"layers": 2, "hidden": 7168, "ffn": 2048, "vocabulary": 16_000, "experts": 32}
REAL_SIZE = {
    "llama": NDR
    | {
        "topology": SCATTERED_RAILS | {"hosts": 16},
        "workload": [REAL | {"model": "llama-3-8b", "tp": 2, "sequence": 8192, "microbatches": 8}],
    },
    "mixture": NDR
    | {
        "topology": SCATTERED_RAILS | {"hosts": 16},
        "workload": [REAL | REAL_EXPERTS | {"active_experts": 8, "ep": 8, "microbatches": 4}],
    },
}


class Figures(NamedTuple):
    time_ns: float | None  # None: it did not complete
    cpu_seconds: float
    skipped_share: float


def run(scenario: dict, fabric: str, settings: dict) -> Figures:
    """Compute is left out, and so is tensor parallelism, which is arithmetic inside a host."""
    start = time.process_time()
    result = rdmalab.run(scenario, fabric=fabric, settings=settings)
    seconds = time.process_time() - start
    share = result.fast_forward.skipped_share if result.fast_forward else 0.0
    if result.verdict != "complete":
        return Figures(None, seconds, share)
    if result.collectives:
        return Figures(result.collectives[0].time_ns, seconds, share)
    exposed = result.jobs[0].exposed_by_kind_ns
    return Figures(sum(exposed.values()) - exposed["tensor"], seconds, share)


def error_of(full: Figures, fast: Figures) -> float:
    if full.time_ns is None or fast.time_ns is None:
        return 0.0 if full.time_ns == fast.time_ns else 1.0
    return fast.time_ns / full.time_ns - 1


def reversals(times: dict[str, tuple[float, float]]) -> list[str]:
    ranked = sorted(times, key=lambda fabric: times[fabric][0])
    return [
        f"{quick} and {slow}"
        for quick, slow in combinations(ranked, 2)
        if times[slow][0] > 1.1 * times[quick][0] and times[slow][1] <= times[quick][1]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", default="")
    parser.add_argument("--fabrics", default="")
    parser.add_argument("--unseen", action="store_true")
    parser.add_argument("--trials", action="store_true")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FILE")
    options = parser.parse_args()
    require_compiled()
    cases, fabrics = UNSEEN if options.unseen else CASES, list(FABRICS)
    if options.large:
        cases, fabrics = REAL_SIZE, ["infiniband", "roce", "roce-adaptive", "uet"]
    elif options.trials:
        cost.AFFORDABLE_HOPS, fabrics = 0, WITH_TRIALS
        cases = {name: case for name, case in cases.items() if case["workload"][0]["kind"] == "llm"}
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}

    def in_full(case: str, fabric: str, delay: str = "") -> Figures:
        key = json.dumps([cases[case], fabric]) + delay
        if key not in kept:
            kept[key] = run(cases[case], fabric, {"topology.delay": delay} if delay else {})
            if options.keep:
                options.keep.write_text(json.dumps(kept))
        return Figures(*kept[key])

    errors, of_skips, gains, reversed_pairs = [], [], [], []
    for case in options.cases.split(",") if options.cases else cases:
        times = {}
        for fabric in options.fabrics.split(",") if options.fabrics else fabrics:
            full = in_full(case, fabric)
            fast = run(cases[case], fabric, {"run.fast_forward": True})
            errors.append(abs(error_of(full, fast)))
            of_skips += errors[-1:] if fast.skipped_share else []
            noise = ""
            if errors[-1] > 0.05 and not options.large:
                delay = DURATION.parse(cases[case]["topology"].get("delay", "1us")) // NANOSECOND
                nudged = in_full(case, fabric, f"{delay + 1}ns")
                noise = (
                    f"  (1 ns more of cable moves the full run by {error_of(full, nudged):+.1%})"
                )
            gains.append(full.cpu_seconds / fast.cpu_seconds)
            if full.time_ns and fast.time_ns:
                times[fabric] = (full.time_ns, fast.time_ns)
            print(
                f"{case:9} {fabric:14} {(full.time_ns or 0) / 1e6:9.3f} ms "
                f"{error_of(full, fast):+7.2%}  skipped {fast.skipped_share:4.0%}  "
                f"CPU {full.cpu_seconds:5.1f} s to {fast.cpu_seconds:4.1f} s{noise}",
                flush=True,
            )
        reversed_pairs += [f"{case}: {pair}" for pair in reversals(times)]
    median, worst = statistics.median(errors), max(errors)
    print(f"{len(errors)} cases: median error {median:.2%}, worst {worst:.2%}")
    if of_skips:
        print(f"{len(of_skips)} skipped something: median error {statistics.median(of_skips):.2%}")
    print(f"{statistics.median(gains):.1f} times as fast ({min(gains):.1f} to {max(gains):.0f})")
    print(f"reversed: {'; '.join(reversed_pairs) or 'none'}")
    sys.exit(median > 0.02 or worst > 0.05 or bool(reversed_pairs))


if __name__ == "__main__":
    main()
