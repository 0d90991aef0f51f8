"""How long a scenario will take to emulate, roughly, from the packets that it must send."""

from collections.abc import Sequence
from typing import TypeVar

from emu.engine.prefetch import COMPILED
from emu.scenario.scenario import Scenario
from emu.scenario.tables import failures
from emu.scenario.tables.congestion import PLUGIN
from emu.scenario.tables.jobs import Collective, Job
from emu.scenario.tables.llm import Llm
from emu.scenario.tables.placement import Placed, place_jobs
from emu.scenario.tables.run import obstacle_to_skipping, skips
from emu.scenario.tables.subnet import uses_opensm, uses_path_records
from emu.scenario.tables.trace import Trace
from protocols.clock import bytes_in
from protocols.congestion.base import MULTIPATH_ACKS, TCP_ACKS

# docs/performance.md has the measurements.
_PACKET_HOPS_A_SECOND = 1_000_000 if COMPILED else 30_000
_LONG_SECONDS = 120
# A few minutes. Up to there, being right is worth running in full.
AFFORDABLE_HOPS = 200_000_000
_PAIRS_MEASURED = 16

_Item = TypeVar("_Item")


def on_length(scenario: Scenario) -> list[str]:
    is_skipped = skips(scenario)
    obstacle = _obstacle_to_gains(scenario) if is_skipped else None
    if is_skipped and not obstacle:
        return []
    hops = packet_hops(scenario)
    if (seconds := hops / _PACKET_HOPS_A_SECOND) < _LONG_SECONDS:
        return []
    length = f"roughly {_span(seconds)} of CPU, for {_rounded(hops):,} packet-hops"
    if is_skipped:
        return [f"fast forward may skip little, since {obstacle}; in full this run takes {length}"]
    advice = "; --set run.fast_forward=true skips the traffic that is steady or recurs"
    return [f"this run will take {length}{'' if obstacle_to_skipping(scenario) else advice}"]


def on_trials(scenario: Scenario) -> list[str]:
    is_partial = any(each.switches or each.ports or each.hosts for each in scenario.tables.policy)
    if not (is_partial and skips(scenario) and needs_trials(scenario)):
        return []
    return [
        "fast forward's trials cross only some devices, and may miss those that a [[policy]] sets "
        "apart; try such settings on a job that is small enough to run in full"
    ]


def is_affordable(hops: float) -> bool:
    return hops <= AFFORDABLE_HOPS


def needs_trials(scenario: Scenario) -> bool:
    """Whether fast forward takes a job's paces from trials on a part of the fabric."""
    return bool(_large_models(scenario)) and not _obstacle_to_trials(scenario)


def can_be_tried(job: Job) -> bool:
    """Its collectives keep all their connections busy, from their start to their end."""
    return isinstance(job, Llm | Trace) and job.algorithm in ("ring", "nccl") and not job.absent


def _large_models(scenario: Scenario) -> list[Llm | Trace]:
    models = [each for each in scenario.tables.workload if isinstance(each, Llm | Trace)]
    hops = packet_hops(scenario) if models else 0
    steps = [each.iterations if isinstance(each, Llm) else each.graph.steps for each in models]
    return [each for each, n in zip(models, steps, strict=True) if not is_affordable(hops / n)]


def _obstacle_to_gains(scenario: Scenario) -> str | None:
    for index, fault in failures.timed_faults(scenario):
        if fault.until is None and not failures.lets_traffic_settle(fault):
            return f"fault[{index}] has no `until`, and needs every packet while it lasts"
    return _obstacle_to_trials(scenario) if _large_models(scenario) else None


def _obstacle_to_trials(scenario: Scenario) -> str | None:
    mechanisms, feedback = scenario.mechanisms, scenario.transport.feedback(scenario)
    is_lossless = mechanisms.infiniband or mechanisms.pfc
    if TCP_ACKS in feedback or not (is_lossless or MULTIPATH_ACKS in feedback):
        return "losses and timeouts decide on this fabric"
    if mechanisms.algorithm == PLUGIN:
        return "a congestion control of your own may take any time to settle"
    if uses_opensm(scenario) or uses_path_records(scenario):
        return "its trials have neither OpenSM nor path records"
    if scenario.tables.subnet.link_mtu:
        return "its trials might not cross the links of subnet.link_mtu"
    if is_lossless and scenario.routing.may_loop():
        return "these routes may deadlock"
    if not all(map(can_be_tried, _large_models(scenario))):
        return "only the algorithms ring and nccl have trials, and only with no host absent"
    return None


def packet_hops(scenario: Scenario) -> float:
    """Of data, without retransmissions."""
    tables, topology = scenario.tables, scenario.topology
    limit = tables.run.time_limit
    most = bytes_in(limit, scenario.provisioning.host_rate) if limit else float("inf")
    transfers = scenario.transfers
    total = min(sum(each.workload.size for each in transfers), most * len(topology.hosts))
    total *= _mean_hops(scenario, [(each.src, each.dst) for each in _sample(transfers)])
    for job in place_jobs(tables.workload, topology, tables.seed, scenario.mechanisms.infiniband):
        if len(job.hosts) > 1:
            sent = min(_bytes_of_a_host(job), most * len(topology.ends(job.hosts[0])))
            pairs = list(zip(job.hosts, job.hosts[1:], strict=False))
            total += sent * len(job.hosts) * _mean_hops(scenario, _sample(pairs))
    return total / tables.fabric.mtu


def _bytes_of_a_host(job: Placed) -> int:
    is_one_way = isinstance(job.table, Collective) and job.table.op not in ("allreduce", "alltoall")
    return job.bytes_per_host // 2 if is_one_way else job.bytes_per_host


def _sample(items: Sequence[_Item]) -> Sequence[_Item]:
    return items[:: len(items) // _PAIRS_MEASURED + 1]


def _mean_hops(scenario: Scenario, pairs: Sequence[tuple[str, str]]) -> float:
    return sum(scenario.topology.links_between(*pair) or 0 for pair in pairs) / max(len(pairs), 1)


def _rounded(number: float) -> int:
    """To one figure, which is all that is known."""
    return round(float(f"{number:.0e}"))


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600)):
        if seconds >= 1.5 * length:
            return f"{_rounded(seconds / length):,} {unit}"
    return f"{_rounded(seconds / 60)} minutes"
