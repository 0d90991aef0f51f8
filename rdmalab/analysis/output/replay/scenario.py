"""Writes the scenario that replays a capture's RC messages, their timing and their losses."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from rdmalab.analysis.columns import join
from rdmalab.analysis.correlate.evidence import Evidence
from rdmalab.analysis.correlate.infiniband.connections import ExchangeFlow
from rdmalab.analysis.correlate.infiniband.exchange import LARGEST_MTU
from rdmalab.analysis.correlate.study import MESSAGE_OPERATIONS
from rdmalab.analysis.correlate.transmissions import name_hosts
from rdmalab.analysis.decode.opcodes import Role
from rdmalab.analysis.output.replay.stream import REPLAYED_AS, SWITCH, Stream, Table, write_time
from rdmalab.analysis.pipeline import Investigation
from rdmalab.analysis.result import CaptureError
from rdmalab.analysis.wording import printable
from rdmalab.wording import counted, duration, listed

SIGNATURE = "# Written by rdmalab analyze --scenario"
_FIRST_QP = 17
_ASSUMED_GBPS, _SLOWEST_GBPS = 100.0, 0.001
_ASSUMED_ROUND_TRIP_NS = 4000
_MOST_LINES = 200_000


class Replay(NamedTuple):
    text: str
    omissions: list[str]


def write_replay(found: Investigation) -> Replay:
    """The evidence must have a study of every connection."""
    evidence, sent = found.evidence, found.evidence.sent
    streams = [
        stream
        for study, connection in zip(evidence.studies, found.analysis.connections, strict=True)
        for flow in study.flows
        if isinstance(flow, ExchangeFlow) and flow.exchange.reliable
        if len((stream := Stream(evidence, study, connection, flow)).messages)
    ]
    if not streams:
        raise CaptureError("--scenario replays the requests of RC connections, and there are none")
    streams.sort(key=lambda each: int(each.start_ns[0]))
    addresses = list(dict.fromkeys(address for each in streams for address in each.ends))
    hosts = _name_hosts(evidence, addresses)
    mtu = mode(
        [each.flow.exchange.mtu for each in streams if each.flow.exchange.mtu] or [LARGEST_MTU]
    )
    first_psn = sent.psn.item(streams[0].messages.first[0])
    gbps = mode([rate for each in streams if (rate := each.link_gbps())] or [_paced_gbps(streams)])

    workloads, faults, next_qp = list[Table](), list[Table](), Counter[int]()
    for stream in streams:
        ends = []
        for address in stream.ends:
            ends.append((hosts[address], _FIRST_QP + next_qp[address]))
            next_qp[address] += 1
        start = write_time(int(stream.start_ns[0] - streams[0].start_ns[0]))
        workloads.append({"kind": "replay", "src": ends[0][0], "dst": ends[1][0], "start": start})
        workloads[-1]["messages"] = stream.postings(gbps)
        faults += stream.faults(ends, mtu, first_psn)
    if (lines := sum(len(each["messages"]) for each in workloads)) > _MOST_LINES:
        raise CaptureError(
            f"--scenario: the messages would take {lines:,} lines, and the limit is "
            f"{_MOST_LINES:,}; choose fewer with --qp, --host, --from or --until"
        )
    kind = "roce" if found.analysis.totals.cnps else "roce-pfc"
    document = {
        "topology": _topology(streams, hosts, gbps),
        "fabric": {
            "kind": "infiniband" if sent.infiniband.any() else kind,
            "profile": "ideal",
            "mtu": mtu,
        },
        "switch": {"cut_through": True},
        "nic": {"first_psn": first_psn, "first_qp": _FIRST_QP, **_attributes(streams)},
    }
    omissions = list(_omissions(found, streams, mtu))
    names = evidence.catalogue.addresses | name_hosts(sent, evidence.catalogue)
    comments = [
        f"{SIGNATURE}, from {listed([Path(c.path).name for c in found.analysis.captures])}."
    ]
    comments += [
        f"# {host} stands for {printable(names[address])}." for address, host in hosts.items()
    ]
    comments.append(f"# {_as_captured(streams)}")
    comments += [f"# Note: {each}." for each in omissions]
    tables = [f"[{name}]\n{_keys(table)}" for name, table in document.items()]
    tables += [f"[[workload]]\n{_keys(each)}" for each in workloads]
    tables += [f"[[fault]]\n{_keys(each)}" for each in faults]
    return Replay("\n".join([*comments, "", *tables]), omissions)


def _as_captured(streams: list[Stream]) -> str:
    """What to hold a run against, since a real host's delays and habits are not replayed."""
    connections = {each.study: each.connection for each in streams}
    order_ns = streams[0].evidence.sent.order_ns
    starts = {study: int(order_ns[study.span].min()) for study in connections}
    end_ns = max(starts[study] + each.duration_ns for study, each in connections.items())
    took = duration(end_ns - min(starts.values()))
    resent = counted(sum(each.retransmitted for each in connections.values()), "packet")
    return f"In the capture, this traffic took {took}, with {resent} resent."


def _name_hosts(evidence: Evidence, addresses: list[int]) -> dict[int, str]:
    """A star's hosts are h0, h1 and so on. One that has such a name already keeps it."""
    named, free = (
        name_hosts(evidence.sent, evidence.catalogue),
        [f"h{n}" for n in range(len(addresses))],
    )
    kept = {name: address for address in addresses if (name := named.get(address)) in free}
    hosts = {address: name for name, address in kept.items()}
    spare = (name for name in free if name not in kept)
    return {address: hosts.get(address) or next(spare) for address in addresses}


def _paced_gbps(streams: list[Stream]) -> float:
    """A link that is as fast as the packets of a message usually follow each other."""
    rates = np.concatenate([each.rates_within_messages() for each in streams])
    return max(float(np.median(rates)), _SLOWEST_GBPS) if len(rates) else _ASSUMED_GBPS


def _topology(streams: list[Stream], hosts: dict[int, str], gbps: float) -> Table:
    """A round trip crosses four cables, after its request has been put on the first."""
    round_trips_ns = [time for each in streams if (time := each.round_trip_ns(gbps)) is not None]
    delay_ns = min(min(round_trips_ns, default=_ASSUMED_ROUND_TRIP_NS) // 4, 10**9)
    table = {
        "kind": "star",
        "hosts": max(len(hosts), 2),
        "rate": _rate(gbps),
        "delay": write_time(delay_ns),
    }
    rates = {address: rate for each in streams for address, rate in each.rates_of_hosts()}
    if others := {hosts[address]: rate for address, rate in rates.items() if rate != gbps}:
        table["override"] = [
            {"between": [host, SWITCH], "rate": _rate(rate)} for host, rate in others.items()
        ]
    return table


def _attributes(streams: list[Stream]) -> Table:
    table: Table = {
        "ack_every": min(each.ack_every() for each in streams),
        "stretch_timeouts": False,
    }
    if timers_ns := [timer for each in streams if (timer := each.ack_timeout_ns())]:
        table["ack_timeout"] = write_time(min(timers_ns))
    if any(each.study.abandoned and len(each.flow.timeouts) for each in streams):
        table["retry_count"] = min(max(each.timeouts_in_a_row() for each in streams), 7)
    if any(each.is_selective() for each in streams):
        table["recovery"] = "selective-repeat"
    for limit, key, most in (
        ("window", "window", 1 << 23),
        ("outstanding-reads", "max_reads", 255),
    ):
        found = [s.connection.limited_at or 0 for s in streams if s.connection.limited_by == limit]
        if any(found):
            table[key] = min(max(found), most)
    if "max_reads" not in table and (reads := max(each.most_reads() for each in streams)) > 16:
        table["max_reads"] = min(reads, 255)
    return table


def _omissions(found: Investigation, streams: list[Stream], mtu: int) -> Iterator[str]:
    totals, sent = found.analysis.totals, found.evidence.sent
    others = len(found.evidence.studies) - len({each.study for each in streams})
    operations = join([each.messages.operation for each in streams])
    like_reads = int(
        np.isin(operations, [MESSAGE_OPERATIONS.index(name) for name in REPLAYED_AS]).sum()
    )
    unexplained = sum(len(s.flow.timeouts) for s in streams if not any(s.mishaps()))
    guessed = sum(len(list(each.lost_tails())) for each in streams)
    lacking = sum(
        each.flow.gaps.sniffer_dropped or bool(each.messages.partial.any()) for each in streams
    )
    for number, noun, text in (
        (others, "connection", "left out, for want of RC requests"),
        (totals.rnr_naks, "RNR NAK", "not replayed: receives are always posted"),
        (totals.remote_errors, "remote error", "not replayed: every access is allowed"),
        (like_reads, "atomic or flush request", "replayed as READs of that size"),
        (guessed, "packet", "taken for lost to explain a timeout, since one view cannot show it"),
        (unexplained, "timeout", "without a loss or a late ACK to plant, which may not recur"),
        (lacking, "connection", "captured only in part, so some messages are missing or short"),
        (
            sum(s.flow.exchange.mtu not in (None, mtu) for s in streams),
            "connection",
            f"given the MTU of the rest, {mtu}",
        ),
        (
            totals.pause_frames + totals.ecn_marked,
            "pause or mark",
            "not planted, and recur only if this traffic causes them",
        ),
        (found.evidence.count(sent.role == Role.COPY), "duplicated packet", "not replayed"),
        (sum(len(each.study.overtaken) for each in streams), "reordered packet", "not replayed"),
    ):
        if number:
            yield f"{counted(number, noun).replace('pause or marks', 'pauses and marks')} {text}"


def _rate(gbps: float) -> str:
    return f"{gbps:g}Gbps" if gbps >= 1 else f"{gbps * 1000:.4g}Mbps"


def _keys(table: Table) -> str:
    return "".join(f"{key} = {_value(value)}\n" for key, value in table.items())


def _value(value: object) -> str:
    """A list of tables has a line for each, which tomli_w gives only to a few short ones."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + "".join(f"    {_value(each)},\n" for each in value) + "]"
    return json.dumps(value)
