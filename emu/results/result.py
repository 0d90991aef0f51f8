"""What a run reports. These structures are `result.json`, and their comments its reference."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from html import escape
from typing import Any, Literal

import msgspec

from emu.faults.result import FailureResult
from emu.scenario.tables.routing import CycleLink as CycleLink
from protocols.records import Record

RESULT_FORMAT = 1

Verdict = Literal["deadlock", "failed", "stalled", "interrupted", "complete"]
Status = Literal["complete", "failed", "unfinished"]


class TimeSplit(Record, frozen=True, kw_only=True):
    """Where a flow's or a job's time went. The parts add up to the whole."""

    serialisation_ns: float  # with propagation
    devices_ns: float
    queueing_ns: float
    blocked_ns: float  # by pauses, or for want of credit
    recovery_ns: float
    idle_ns: float = 0.0  # of a job: its NIC had nothing under way


class JobSplit(TimeSplit, frozen=True, kw_only=True):
    """Computing, and waiting by cause. `idle_ns` is the wait for other ranks, or for a GPU."""

    compute_ns: float


class FlowResult(Record, frozen=True, kw_only=True):
    id: int
    label: str  # the workload's name, or its kind
    src: str
    dst: str
    op: str
    bytes: int
    status: Status
    error: str | None
    start_ns: float
    fct_ns: float | None  # from posting to the sender's last completion; null unless complete
    # The same flow alone on this fabric, by arithmetic. It takes the quickest of the paths with the
    # fewest links, or all of them where packets are sprayed.
    ideal_ns: float
    device_ns: float  # the part of ideal_ns that is the profile's NIC and switch latency
    retransmitted: int
    timeouts: int
    # For writing a fault that matches this flow. Null if the run ended during bring-up.
    src_qp: int | None = None
    dst_qp: int | None = None
    first_psn: int | None = None
    split: TimeSplit | None = None  # of fct_ns
    failed_ns: float | None = None  # when its error completed, on the workload's clock


class Slowdown(Record, frozen=True, kw_only=True):
    """fct_ns / ideal_ns over one range of sizes. Null where an incomplete flow decides it."""

    label: str
    min_bytes: int
    max_bytes: int
    flows: int
    incomplete: int
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None


class ProgramResult(Record, frozen=True, kw_only=True):
    host: str
    function: str
    status: Status
    error: str | None  # why it failed, or what an unfinished command is doing
    start_ns: float
    end_ns: float | None
    value: object  # what it returned, as JSON
    output: str  # what it printed
    exit_code: int | None = None  # of a command that ended; minus the signal that killed it


class RailResult(Record, frozen=True, kw_only=True):
    rail: int
    bytes: int  # of payload delivered
    busy_gbps: float  # a NIC's rate while it had a message under way


class Percentiles(Record, frozen=True, kw_only=True):
    """By nearest rank. What did not finish ranks last, and shows as null."""

    p50_ns: float | None
    p95_ns: float | None
    p99_ns: float | None


class JobResult(Record, frozen=True, kw_only=True):
    label: str  # the workload's name, or else its op or kind
    hosts: list[str]  # in the order of their ranks
    ranks: int
    status: Status
    error: str | None  # why it failed, or what it was waiting for
    start_ns: float
    times_ns: list[float | None]  # of each iteration or request
    starts_ns: list[float | None]
    percentiles: Percentiles  # of times_ns
    # Payload delivered over the fabric, for each host, over the whole length.
    useful_gbps: float | None
    cpu_s_per_gb: float | None  # both hosts' time for each 10^9 bytes of that payload
    rails: list[RailResult]
    rail_variation: float | None  # of busy_gbps: standard deviation over mean
    split: TimeSplit | None = None  # of its whole length, at its busiest NIC


class NcclChoice(Record, frozen=True, kw_only=True):
    algorithm: str  # ring, tree, or p2p for a group of sends
    protocol: str
    channels: int  # of p2p, those to one peer


class CollectiveResult(JobResult, frozen=True, kw_only=True):
    op: str
    algorithm: str
    bytes: int
    time_ns: float | None  # the mean of its iterations
    bound_ns: float  # no algorithm of its kind could be faster on these hosts' links
    algorithm_gbps: float | None  # as in nccl-tests, but in gigabits
    bus_gbps: float | None
    wrong_elements: int | None  # null unless checked
    nccl: NcclChoice | None = None


class ApplicationResult(JobResult, frozen=True, kw_only=True):
    kind: Literal["training", "inference", "llm", "trace"]
    time_ns: float | None  # from its start to its end
    gpu_idle_share: float | None  # of its GPUs' time, clients apart
    cache_transfer: Percentiles | None = None  # of inference with decoders
    gpu_split: JobSplit | None = None  # of the mean iteration on the mean GPU, or the mean request
    # Of the mean iteration.
    iteration_ns: float | None = None
    exposed_communication_ns: float | None = None
    exposed_by_kind_ns: dict[str, float] = {}
    bytes_by_kind: dict[str, int] = {}  # sent by all its GPUs, inside hosts too
    tokens_per_second: float | None = None
    recorded_ns: float | None = None  # in a profiler's trace, at rank 0


class Totals(Record, frozen=True, kw_only=True):
    data_packets: int  # distinct ones delivered
    packet_hops: int  # the links that they crossed
    drops: int  # packets of any transport kind, ACKs included
    retransmitted: int  # requests and READ responses sent again
    pause_frames: int  # XOFF frames, refreshes included
    ecn_marks: int  # on InfiniBand, FECNs
    cnps: int  # on InfiniBand, BECNs
    credit_stalls: int  # times that a lane had a packet and too little credit
    sequence_naks: int
    timeouts: int
    rnr_naks: int = 0
    crc_errors: int = 0  # drops for a bad CRC or checksum
    host_cpu_ns: float = 0.0  # what all hosts' kernels spent on the transport
    host_cpu_ns_per_gb: float = 0.0  # of what they delivered
    trims: int = 0  # packets cut down to their headers. They arrive, and are not drops


class PacketBalance(Record, frozen=True, kw_only=True):
    """What became of every transport packet that a NIC sent."""

    sent: int  # copies by floods and faults included
    delivered: int
    dropped: int
    queued: int  # in a switch or on a cable when the run ended


class DropResult(Record, frozen=True, kw_only=True):
    node: str
    port: int
    peer: str
    lane: int  # priority or virtual lane
    cause: str
    packets: int


class PortResult(Record, frozen=True, kw_only=True):
    """One sending port that met congestion."""

    node: str
    port: int
    peer: str
    peak_queue_bytes: int
    blocked_ns: float  # paused by the peer or out of credit, summed over lanes
    pause_frames: int
    credit_stalls: int
    ecn_marks: int
    still_blocked: bool = False  # when a run that did not complete ended


class PortCounters(Record, frozen=True, kw_only=True):
    node: str
    port: int
    peer: str
    counters: dict[str, int]  # from power-on; zeros are left out


class LinkSeries(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One direction of a cable, by its sending port. A series that is all zero is empty."""

    node: str
    port: int
    peer: str
    rate_gbps: float
    # The share of each interval that the cable was busy, without pause frames and credits. A packet
    # counts when it starts, so this can pass 1.
    load: list[float] = []
    queue_bytes: list[int] = []  # waiting in all lanes at the interval's end
    blocked: list[float] = []  # the share in which any lane was paused or out of credit
    counters: dict[str, list[int]] = {}  # the running value of each


class ConnectionSeries(Record, frozen=True, kw_only=True):
    src: str
    dst: str | None
    qp: int
    flow: int | None
    rate_gbps: list[float]  # with headers and resends
    variables: dict[str, list[float | None]] = {}  # its congestion control's, while it sends


class PathResult(Record, frozen=True, kw_only=True):
    """The paths that a connection's data could take by the tables. Programs have none."""

    label: str
    src: str
    dst: str
    from_ns: list[float]  # when each path came into force
    links: list[list[str]]  # of each path, by their sending ports


class TelemetryResult(msgspec.Struct, frozen=True, kw_only=True):
    """Counters, and series over time with a value for each interval."""

    totals: dict[str, int] = {}  # each counter, summed over all ports that were read
    ports: list[PortCounters] = []
    omitted_ports: int = 0  # active, but not listed
    interval_ns: float | None = None
    times_ns: list[float] = []  # the end of each interval, on the workload's clock
    links: list[LinkSeries] = []
    omitted_links: int = 0
    connections: list[ConnectionSeries] = []
    quiet_ns: list[tuple[float, float]] = []  # from and until: no packet moved anywhere
    paths: list[PathResult] = []  # of each workload's first 64 connections
    omitted_paths: dict[str, int] = {}  # connections, by label


class Assumption(Record, frozen=True, kw_only=True):
    """A value or a rule of rdmalab's own that acted on a result."""

    key: str  # the scenario's key that changes it
    value: str
    basis: Literal["assumed", "fitted", "rule"]
    label: str | None  # the workload; null for rerouting, or the whole run
    evidence: str
    time_ns: float | None = None  # its part of `of_ns`; null where that cannot be told
    of_ns: float | None = None  # the mean flow, iteration or request; or the rerouting
    is_bound: bool = False  # time_ns is the most that it can have cost


class Captures(msgspec.Struct, frozen=True, kw_only=True):
    files: list[str]  # relative to the result's folder
    unobserved_nodes: list[str]
    snap_length_bytes: int | None  # null: whole frames


class LiveCounts(Record, frozen=True, kw_only=True):
    frames: int
    stranger_frames: int
    openflow_messages: int


class FastForwardResult(Record, frozen=True, kw_only=True):
    """What `run.fast_forward` skipped, of the payload that crossed the fabric."""

    skipped_share: float
    steady_bytes: int  # skipped while rates held
    recurring_bytes: int  # in phases that had run before
    packet_bytes: int  # that packets carried, in trials too
    packet_hops: int  # that were emulated, of `totals.packet_hops`
    trials: int = 0  # in which packets measured the pace of a part of a large `llm` or `trace`
    extrapolated: list[str]  # the fields that hold an estimate for what was skipped
    packets_only: list[str]  # those that count only the packets that ran


class Result(Record, frozen=True, kw_only=True, dict=True):
    """As a record, it is one row of a comparison: its settings, times and totals."""

    format: int = RESULT_FORMAT
    name: str
    scenario: str
    fabric: str
    seed: int
    settings: dict[str, object]  # the overrides
    verdict: Verdict
    reason: str | None  # one sentence, unless the verdict is complete
    partial: bool = False  # the user stopped the run
    deadlock_cycle: list[CycleLink] | None
    # A hash of each flow's and job's status and times, and of the first eight totals. It is the
    # same on any machine, build, runner and capture setting.
    digest: str
    profile: str
    routing: str
    roots: list[str] = []  # of updn
    bringup: Literal["packets", "direct"] = "packets"
    bringup_ns: float  # capture time at which the workload's clock starts
    flows: list[FlowResult]
    slowdowns: list[Slowdown] = []
    programs: list[ProgramResult] = []
    collectives: list[CollectiveResult] = []
    jobs: list[ApplicationResult] = []  # the jobs that compute
    failures: list[FailureResult] = []
    totals: Totals
    packets: PacketBalance
    drops: list[DropResult]
    congested_ports: list[PortResult]  # those that queued, were blocked, paused or marked
    telemetry: TelemetryResult = TelemetryResult()
    assumptions: list[Assumption] = []
    captures: Captures
    live: LiveCounts | None = None
    fast_forward: FastForwardResult | None = None  # null unless `run.fast_forward` is set
    warnings: list[str]

    @cached_property
    def _row(self) -> dict[str, Any]:
        """It sorts every flow's time, and pandas asks for one column at a time."""
        from emu.results.timings import summary_row

        return summary_row(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __getitem__(self, name: str) -> Any:
        return self._row[name]

    def _repr_html_(self) -> str:
        remarks = filter(None, [self.reason, *self.warnings])
        return "".join(f"<p>{escape(each)}</p>" for each in remarks) + super()._repr_html_()


# Frozen: adding a field to a result must never move a digest.
_DIGEST_FLOW_FIELDS = ("id", "src", "dst", "bytes", "status", "start_ns", "fct_ns")
_DIGEST_TOTAL_FIELDS = (
    "data_packets",
    "packet_hops",
    "drops",
    "retransmitted",
    "pause_frames",
    "ecn_marks",
    "cnps",
    "credit_stalls",
)


def digest(flows: list[FlowResult], totals: Totals, jobs: Sequence[JobResult] = ()) -> str:
    rows = [[getattr(flow, field) for field in _DIGEST_FLOW_FIELDS] for flow in flows]
    rows.append([getattr(totals, field) for field in _DIGEST_TOTAL_FIELDS])
    rows += [[job.status, job.start_ns, *job.times_ns] for job in jobs]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    return hashlib.sha256(text.encode()).hexdigest()
