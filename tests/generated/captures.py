"""Checks of the captures: their times, and what `analyze` and `check` make of them."""

import math
import struct
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from emu.scenario.tables.topology import find_sender
from generated.run import kind_of
from rdmalab.analysis.conformance.views import AWAITS_RESPONSE

PACKET_FAULTS = ("mark", "corrupt", "duplicate", "delay")
DAMAGED = ("bad-icrc", "bad-vcrc", "bad-checksum", "bad-crc", "bad-length", "bad-header")
# No control or management packet is as long, and those are made by the switches themselves.
DATA_BYTES = 300


class Frame(NamedTuple):
    time_ns: int
    data: bytes


def read_frames(run):
    """By port, and by whether it sent them. This shares nothing with the analyser's reader."""
    frames = defaultdict(list)
    graph, is_erf = run.scenario.topology, run.scenario.mechanisms.infiniband
    for node in graph.peers:
        data, at = (run.folder / "captures" / f"{node}.pcapng").read_bytes(), 0
        ports = graph.ends(node)
        while at < len(data):
            kind, length, interface, high, low, held = struct.unpack_from("<6I", data, at)
            if kind == 6:
                frame = data[at + 28 : at + 28 + held]
                if is_erf:  # a flow control packet's record is padded
                    frame = frame[16 : 16 + (6 if frame[8] == 25 else frame[14] << 8 | frame[15])]
                is_sent = data[at + length - 12] == 2
                frames[ports[interface], is_sent].append(Frame(high << 32 | low, frame))
            at += length
    return frames


def timestamps_are_causal(run, frames=None):
    frames, graph = frames or read_frames(run), run.scenario.topology
    for port in (end for link in graph.links for end in link):
        sent, arrived = frames[port, True], frames[graph.peer_of(port), False]
        for first, second in pairwise(sent):
            # Times are cut to whole nanoseconds.
            if second.time_ns + 1 < first.time_ns + len(first.data) * 8e9 / graph.rate_of(port):
                yield "overlap", f"{port} sent at {first.time_ns} and at {second.time_ns} ns"
        yield from _judge_cable(run, port, sent, arrived)
    for switch in graph.switches:
        first_arrival = {}
        for time, data in sorted(f for port in graph.ends(switch) for f in frames[port, False]):
            first_arrival.setdefault(data, time)
        for time, data in (f for port in graph.ends(switch) for f in frames[port, True]):
            # A marked frame is not the one that came in, but may equal a later copy.
            if len(data) > DATA_BYTES and time < first_arrival.get(data, 0) and not _marks(run):
                yield "left-before-it-came", f"{switch} at {time} ns"


def _marks(run):
    return run.result.totals.ecn_marks or run.faults("mark")


def _judge_cable(run, port, sent, arrived):
    """A frame arrives exactly one cable's delay after it left, unless a fault held it."""
    graph = run.scenario.topology
    faults = [
        each
        for each in run.faults("link-degraded", *PACKET_FAULTS)
        if find_sender(graph, each.link, "") in (port, graph.peer_of(port))
    ]
    kinds = set(map(kind_of, faults))
    delays = [graph.delay_of(port), *filter(None, (getattr(f, "delay", None) for f in faults))]
    # A held or copied packet takes its turn on the link again, where a queue may mark it.
    is_marking = run.result.totals.ecn_marks or run.scenario.tables.becn.enabled
    is_remarked = kinds & {"delay", "duplicate"} and is_marking
    identify = len if is_remarked or kinds & {"mark", "corrupt"} else bytes
    departures = {(identify(data), time) for time, data in sent}
    first_departure = {identify(data): time for time, data in reversed(sent)}
    # Both times are cut to whole nanoseconds.
    flights = {rounded(delay / 1000) for delay in delays for rounded in (math.floor, math.ceil)}
    for time, data in arrived:
        if kinds & {"delay", "duplicate"}:
            is_right = first_departure.get(identify(data), math.inf) + min(flights) <= time
        else:
            is_right = any((identify(data), time - flight) in departures for flight in flights)
        if not is_right:
            yield "flight-time", f"a frame from {port} arrived at {time} ns"


def analyze_equals_the_model(run):
    """But for the counts that fast forward says it has extrapolated."""
    estimates = run.result.fast_forward.extrapolated if run.result.fast_forward else []
    return [each for each in _differences(run) if f"totals.{each[0]}" not in estimates]


def _differences(run):
    seen, model = run.analysis.totals, run.result.totals
    expected = {
        "sequence_naks": model.sequence_naks,
        "rnr_naks": model.rnr_naks,
        "pause_frames": model.pause_frames,
        "cnps": model.cnps,
        "trimmed": model.trims,
    }
    for name, count in expected.items():
        if getattr(seen, name) != count:
            yield name, f"{getattr(seen, name)}, and the model has {count}"
    if not 0 <= model.retransmitted - seen.retransmitted <= _never_on_a_wire(run):
        yield "retransmitted", f"{seen.retransmitted}, and the model has {model.retransmitted}"
    excess = seen.data_packets - model.data_packets
    if excess < 0 or (excess > _may_be_refused(run) and not _may_ignore_arrivals(run)):
        yield "data_packets", f"{seen.data_packets}, and the model has {model.data_packets}"
    least, most = _lost(run)
    if seen.lost > most + _may_be_delayed(run) or seen.lost + seen.in_flight < least:
        yield "lost", f"{seen.lost} and {seen.in_flight} in flight, and the model has {most}"
    if "capture-gap" in [finding.kind for finding in run.analysis.findings]:
        yield "capture-gap", "in captures that lack nothing"
    for warning in run.analysis.warnings:
        yield "warning", warning


def _may_ignore_arrivals(run):
    """No wire shows that a queue pair has given up, or what a slow NIC or a kernel has to read."""
    if run.scenario.mechanisms.transport == "tcp" and "time_limit" in (run.result.reason or ""):
        return True
    is_unread = run.result.packets.queued and run.faults("slow-receiver", "pause-storm")
    return is_unread or any(each.status == "failed" for each in run.work)


def _may_be_refused(run):
    """SENDs whose answer, which may be an RNR NAK, waits behind a READ's when the run is cut."""
    if not run.result.programs or not run.result.packets.queued:
        return 0
    found = 0
    for flow in run.investigation.evidence.reliable_flows:
        requests, responses = flow.exchange.requests, flow.exchange.read_responses
        answered = max([*flow.acks.psn, *responses.psn], default=-1)
        waits = AWAITS_RESPONSE[requests.opcode] & (requests.last_psn > answered)
        if waits.any():
            found += len(set(requests.psn[requests.psn > requests.psn[waits].min()]))
    return found


def _may_be_delayed(run):
    """Packets that ended on a cable whose fault delays them, while the model still held some."""
    graph, evidence = run.scenario.topology, run.investigation.evidence
    senders = [find_sender(graph, each.link, "") for each in run.faults("delay")]
    labels = {str(end) for port in senders for end in (port, graph.peer_of(port))}
    on_cables = [hop for place, hop in evidence.hops.items() if place.source in labels]
    return min(sum(len(hop.vanished) for hop in on_cables), run.result.packets.queued)


def _discarded_by_senders(run):
    """A NIC that notices an outage drops its queue. So does a switch that reduces, of its own."""
    reduces = any(getattr(w, "algorithm", "") == "in-network" for w in run.scenario.tables.workload)
    hosts = run.scenario.topology.hosts
    return [
        d for d in run.result.drops if d.cause.endswith("-down") and (reduces or d.node in hosts)
    ]


def _never_on_a_wire(run):
    """Packets that their senders counted as sent. A NIC's lane that lacks credit holds one."""
    hosts = run.scenario.topology.hosts
    starved = [each.sender for each in run.analysis.credit_stalls if each.unresolved]
    held = sum(sender.partition(":")[0] in hosts for sender in starved)
    return held + sum(each.packets for each in _discarded_by_senders(run))


def _lost(run):
    """The least and the most that left a host and reached none."""
    discarded = (*DAMAGED, "no-queue-pair", "bad-pkey", "nic-buffer")
    at_hosts = [each for each in run.result.drops if each.node in run.scenario.topology.hosts]
    most = run.result.packets.dropped - sum(d.packets for d in at_hosts if d.cause in discarded)
    unseen = _discarded_by_senders(run)
    if run.result.programs and not run.scenario.mechanisms.infiniband:
        # The model also counts their ARP frames, which have priority 0 and are no RDMA packets.
        unseen += [each for each in run.result.drops if each.lane == 0]
    return most - sum(each.packets for each in unseen), most


def _has_its_own_priorities(run, violation):
    """A switch that maps the DSCP otherwise than its peer does seems to ignore its pauses."""
    policies = [each for each in run.scenario.tables.policy if each.classify]
    return violation.rule == "paused" and any(violation.host in p.switches for p in policies)


def check_passes(run):
    """But for the CRCs of packets that a fault damaged, which it must find."""
    crcs = {"icrc", "vcrc", "checksum"}
    planted = crcs if run.faults("corrupt") else set()
    for violation in run.conformance.violations:
        if violation.rule not in planted and not _has_its_own_priorities(run, violation):
            yield violation.rule, violation
    for violation in run.conformance.suspected:
        yield f"suspected-{violation.rule}", violation
    if run.dropped("bad-icrc", "bad-vcrc") and not crcs & set(run.conformance.counts):
        yield "missed-damage", run.result.drops
