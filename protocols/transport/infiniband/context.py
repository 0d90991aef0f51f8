"""What a queue pair is given: its attributes, most agreed with its peer, and the NIC's counters."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import MICROSECOND
from protocols.randomness import Random
from protocols.transport.memory import Dma
from protocols.wire.opcodes import PSN_HALF_RANGE, PSN_MASK
from protocols.wire.packet import NOT_ECT, Path, RdmaPacket


class AdapterCounters:
    """Under the names of mlx5's `hw_counters`."""

    def __init__(self) -> None:
        # As requester.
        self.packet_seq_err: i64 = 0
        self.implied_nak_seq_err: i64 = 0
        self.rnr_nak_retry_err: i64 = 0
        self.local_ack_timeout_err: i64 = 0
        # As responder.
        self.out_of_sequence: i64 = 0
        self.duplicate_request: i64 = 0
        self.out_of_buffer: i64 = 0
        # As DCQCN's notification point and reaction point.
        self.np_ecn_marked_roce_packets: i64 = 0
        self.np_cnp_sent: i64 = 0
        self.rp_cnp_handled: i64 = 0
        self.rp_cnp_ignored: i64 = 0

    def total(self) -> i64:
        requester = self.packet_seq_err + self.implied_nak_seq_err + self.rnr_nak_retry_err
        responder = self.out_of_sequence + self.duplicate_request + self.out_of_buffer
        notified = self.np_ecn_marked_roce_packets + self.np_cnp_sent
        reacted = self.rp_cnp_handled + self.rp_cnp_ignored
        return requester + self.local_ack_timeout_err + responder + notified + reacted

    def by_name(self) -> list[tuple[str, int]]:
        return [
            ("packet_seq_err", self.packet_seq_err),
            ("implied_nak_seq_err", self.implied_nak_seq_err),
            ("rnr_nak_retry_err", self.rnr_nak_retry_err),
            ("local_ack_timeout_err", self.local_ack_timeout_err),
            ("out_of_sequence", self.out_of_sequence),
            ("duplicate_request", self.duplicate_request),
            ("out_of_buffer", self.out_of_buffer),
            ("np_ecn_marked_roce_packets", self.np_ecn_marked_roce_packets),
            ("np_cnp_sent", self.np_cnp_sent),
            ("rp_cnp_handled", self.rp_cnp_handled),
            ("rp_cnp_ignored", self.rp_cnp_ignored),
        ]


_TIMEOUT_UNIT: Final = 4_096_000  # 4.096 us
_LARGEST_CODE: Final = 31


def timeout_code(timeout: int) -> int:
    """The least n, from 1, for which 4.096 us x 2^n is long enough."""
    code = 1
    while _TIMEOUT_UNIT << code < timeout and code < _LARGEST_CODE:
        code += 1
    return code


def timeout_of(code: int) -> int:
    return _TIMEOUT_UNIT << code


def rounded_ack_timeout(timeout: int) -> int:
    return timeout_of(timeout_code(timeout))


def rnr_delay(code: int) -> int:
    """10, 20, 30, 40, 60, 80, 120 us and so on, with 0 standing for the longest, 655.36 ms."""
    if code == 1:
        return 10 * MICROSECOND
    doublings, odd = divmod((code or _LARGEST_CODE + 1) - 2, 2)
    return (30 if odd else 20) * MICROSECOND << doublings


def rnr_timer_code(delay: int) -> int:
    for code in range(1, _LARGEST_CODE + 1):
        if rnr_delay(code) >= delay:
            return code
    return 0


GO_BACK_N: Final = "go-back-n"
GO_BACK_0: Final = "go-back-0"
SELECTIVE_REPEAT: Final = "selective-repeat"
OUT_OF_ORDER: Final = "out-of-order"

ENDLESS_RNR_RETRY: Final = 7
NO_WINDOW: Final = PSN_HALF_RANGE
ANY_READS: Final = PSN_HALF_RANGE


def unwrap_psn(psn: i64, near: i64) -> i64:
    """The sequence number closest to `near` whose low 24 bits are `psn`."""
    return near + ((psn - near + PSN_HALF_RANGE) & PSN_MASK) - PSN_HALF_RANGE


class Context:
    def __init__(
        self,
        *,
        path: Path,
        lane: i64,
        remote_qp: i64,
        send_psn: i64,
        receive_psn: i64,
        mtu: i64,
        ack_every: i64,
        ack_timeout: i64,
        retry_count: i64,
        timer_noise: Random | None,
        recovery: str = GO_BACK_N,
        window: i64 = NO_WINDOW,
        rnr_retry: i64 = ENDLESS_RNR_RETRY,
        rnr_timer_code: i64 = 12,
        max_reads: i64 = 16,
        dma: Dma | None = None,
        ecn: i64 = NOT_ECT,
        qkey: i64 = 0,
        reorder_timeout: i64 = 0,
        counters: AdapterCounters | None = None,
    ) -> None:
        self.path = path
        self.lane = lane
        self.remote_qp = remote_qp
        self.send_psn = send_psn
        self.receive_psn = receive_psn
        self.mtu = mtu
        self.ack_every = ack_every
        self.ack_timeout = ack_timeout
        self.retry_count = retry_count
        self.timer_noise = timer_noise  # None: every timeout is exact
        self.recovery = recovery
        self.window = window  # unacknowledged packets
        self.rnr_retry = rnr_retry
        self.rnr_timer_code = rnr_timer_code  # the wait that this side asks of its peer
        self.max_reads = max_reads  # and atomics
        self.max_peer_reads: i64 = ANY_READS  # that the responder has room for at once
        self.dma = dma or Dma()
        self.ecn = ecn
        self.qkey = qkey  # UD only
        self.reorder_timeout = reorder_timeout  # out of order, a gap this old is a loss
        self.counters = counters or AdapterCounters()

    def packet(self, opcode: i64, sequence: i64, payload_length: i64) -> RdmaPacket:
        packet = RdmaPacket(
            self.path, self.lane, opcode, self.remote_qp, sequence & PSN_MASK, payload_length
        )
        packet.ecn = self.ecn
        return packet
