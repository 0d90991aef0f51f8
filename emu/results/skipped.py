"""Adds what fast forward skipped to a run's counts, and says which of them are now estimates."""

import msgspec

from emu.results.result import FastForwardResult, Totals
from emu.results.workloads import FinishedRun
from emu.workloads.fast_forward.paths import Account

_WIDE_SPREAD = 0.1
_WORKLOADS = ["flows", "slowdowns", "collectives", "jobs"]
_COUNTERS = ["data_packets", "packet_hops", "pause_frames", "ecn_marks", "cnps", "credit_stalls"]
_PACKETS_ONLY = ["packets", "drops", "congested_ports", "telemetry", "captures"]


def settle_account(simulation: FinishedRun) -> Account:
    """Call once, before the workloads' results are read."""
    traffic = simulation.traffic
    if traffic.fast_forward is None:
        return Account()
    account = traffic.fast_forward.finish()
    for flow in traffic.flows:
        flow.blocked_time += round(flow.backlog.skipped_blocked) if flow.backlog else 0
    for usage in (usage for job in traffic.jobs for usage in job.links.usage.values()):
        usage.blocked_time += round(max((b.skipped_blocked for b in usage.backlogs), default=0))
    return account


def extrapolate(counted: Totals, account: Account) -> tuple[Totals, FastForwardResult]:
    skipped, congestion, trials = (
        account.steady + account.recurring,
        account.congestion,
        account.trials,
    )
    by_packets = account.by_packets + trials.bytes
    per_byte = skipped / by_packets if skipped else 0.0
    packets = (counted.data_packets + trials.data_packets) * per_byte
    cnps_per_mark = (counted.cnps + trials.cnps) / max(counted.ecn_marks + trials.ecn_marks, 1)
    more = {
        "data_packets": packets,
        "packet_hops": packets * account.skipped_byte_hops / max(skipped, 1),
        "cnps": congestion.ecn_marks * cnps_per_mark,
        "host_cpu_ns": counted.host_cpu_ns * per_byte,
        **congestion._asdict(),
    }
    tried = min(trials.bytes, account.recurring)
    sums = {name: getattr(counted, name) + round(count) for name, count in more.items()}
    estimates = [name for name in more if name in _COUNTERS or counted.host_cpu_ns]
    others = [name for name in counted.__struct_fields__ if name not in more]
    others.remove("host_cpu_ns_per_gb")
    return msgspec.structs.replace(counted, **sums), FastForwardResult(
        skipped_share=(skipped - tried) / (skipped + account.by_packets) if skipped else 0.0,
        steady_bytes=account.steady,
        recurring_bytes=account.recurring - tried,
        packet_bytes=account.by_packets + tried,
        packet_hops=counted.packet_hops + trials.packet_hops,
        trials=trials.number,
        extrapolated=_WORKLOADS + [f"totals.{name}" for name in estimates] if skipped else [],
        packets_only=_PACKETS_ONLY + [f"totals.{name}" for name in others] if skipped else [],
    )


def on_chance(account: Account) -> list[str]:
    """A skip moves transfers by microseconds, which is enough where chance rules."""
    if account.trials.doubtful:
        return [
            "connections collided or rates were cut in fast forward's trials, so exposed "
            "communication may be off by a quarter or more; compare seeds"
        ]
    if account.spread < _WIDE_SPREAD or not account.steady + account.recurring:
        return []
    return [
        f"like transfers that met the same contention differed in time by {account.spread:.0%}, so "
        "the slightest change can move this result, with or without fast forward; compare seeds"
    ]
