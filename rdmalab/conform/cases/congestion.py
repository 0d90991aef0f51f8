"""Congestion marks, CNPs and pause frames."""

from collections import deque
from statistics import median_high

from protocols.clock import transmission_time
from protocols.wire import opcodes
from protocols.wire.codec import encode
from protocols.wire.packet import BECN, CNP_PAYLOAD_BYTES, PRIORITIES, PauseFrame
from rdmalab.conform.bench import Bench
from rdmalab.conform.cases.case import Group
from rdmalab.conform.cases.requester import expect_wait
from rdmalab.conform.errors import Failure, TooSlow, Unsupported
from rdmalab.conform.packets import Packet, compare
from rdmalab.conform.requester import Requester
from rdmalab.conform.responder import Responder
from rdmalab.conform.wire import span

case = Group("congestion")

_CNP = Packet(opcodes.CNP, 0, bytes(CNP_PAYLOAD_BYTES), migrated=False, congestion_bits=BECN)
_QUANTUM_BYTES = 64
_LONGEST_PAUSE = 0xFFFF
_REACTION_QUANTA = 1024  # a sender may go on for a little
_BURST_PACKETS = 32
_BURSTS = 5  # in a row that must be slow
_MOST_LATENCY = 16  # in bursts. With more, a sender at a 64th of its rate would not seem slow


def _with_ecn(bench: Bench, bits: int) -> int:
    return bench.device.traffic_class & ~3 | bits


def _expect_cnp(bench: Bench, qp: Responder | Requester) -> None:
    queue = qp.connection.inbox.cnps
    bench.wire.peek(queue, _CNP)
    bench.wire.idle(bench.device.quiet)
    while queue:
        compare(_CNP, queue.popleft(), "solicited", "migrated")


@case("IBTA CA17-44, A17.9.3")
def mark_draws_cnp(bench: Bench) -> None:
    """A marked request is executed, and draws a CNP of 16 zeros, with PSN 0, for its sender."""
    bench.need("cnp-send")
    Responder(bench)  # which must hear nothing of it
    qp = Responder(bench)
    for _ in range(2):
        qp.exchange(*qp.message(), traffic_class=_with_ecn(bench, 3))
        _expect_cnp(bench, qp)


@case("IBTA CA17-44")
def marked_read_response_draws_cnp(bench: Bench) -> None:
    """A marked READ response draws a CNP too."""
    bench.need("cnp-send")
    qp = Requester(bench)
    work = qp.post("read", 64)
    qp.receive()
    qp.deliver(*qp.responses(work), traffic_class=_with_ecn(bench, 3))
    _expect_cnp(bench, qp)


@case("IBTA CA17-44; RFC 3168")
def no_cnp_without_mark(bench: Bench) -> None:
    """Packets that are not marked draw no CNP, whether they are ECN-capable or not."""
    qp = Responder(bench)
    for bits in (0, 1, 2):
        qp.exchange(*qp.message(), traffic_class=_with_ecn(bench, bits))


@case("IBTA CA17-22")
def marked_request_is_valid(bench: Bench) -> None:
    """The ICRC does not cover ECN, so a marked request is executed by any device."""
    qp = Responder(bench)
    bench.before_end.append(qp.connection.inbox.cnps.clear)
    qp.exchange(*qp.message(), traffic_class=_with_ecn(bench, 3))


@case("IBTA A17.9.3")
def cnp_is_no_request(bench: Bench) -> None:
    """A CNP takes no PSN, and draws no answer."""
    qp = Responder(bench)
    qp.exchange(*qp.message())
    qp.inject(_CNP)
    qp.expect_silence("to a CNP")
    qp.exchange(*qp.message())


@case("IBTA CA17-5; RFC 3168")
def data_is_ecn_capable(bench: Bench) -> None:
    """A sender that reacts to CNPs sends its data as ECN-capable."""
    bench.need("cnp-react")
    qp = Requester(bench)
    qp.post_message()
    qp.serve()
    if not (qp.seen[0].traffic_class or 0) & 3:
        raise Failure(f"ECT in {qp.seen[0]}", "ECN 00")


def _burst_time(bench: Bench, qp: Requester, address: int, with_cnps: bool) -> int:
    """From posting a long message to its last packet. Late stamps can only lengthen that."""
    posted = bench.wire.now()
    work = qp.post_message(_BURST_PACKETS * qp.mtu, address)
    while qp.cursor < qp.end:
        packet = qp.take()
        if packet.ack_request or packet.psn == work.last:
            qp.ack(packet.psn)
        if with_cnps and (packet.psn - work.first) % 8 == 0:
            qp.inject(_CNP)
    return qp.seen[-1].time - posted


def _slow_down(bench: Bench) -> tuple[Requester, int, int]:
    """Sends CNPs until bursts are slow. Returns the queue pair, its buffer and the usual time.

    A second queue pair gets none, and shows what is the machine's doing.
    """
    bench.need("cnp-react")
    qp, other = (Requester(bench, mtu=min(bench.mtu, 512)) for _ in range(2))
    address = bench.allocate(_BURST_PACKETS * qp.mtu)
    calm = median_high(_burst_time(bench, other, address, False) for _ in range(_BURSTS))
    notified, spared = deque[int](maxlen=_BURSTS), deque[int](maxlen=_BURSTS)
    for _ in range(4 * _BURSTS):
        spared.append(_burst_time(bench, other, address, False))
        notified.append(_burst_time(bench, qp, address, True))
        usual = median_high(spared)
        if len(notified) == _BURSTS and min(notified) > 4 * usual:
            return qp, address, usual
    on_wire = transmission_time(_BURST_PACKETS * qp.mtu, bench.device.file.rate)
    if calm > _MOST_LATENCY * on_wire:
        raise TooSlow(
            f"a burst takes {span(calm)} without CNPs, and {span(on_wire)} at its rate, "
            "so latency would hide a cut"
        )
    expected = f"CNPs to slow {_BURST_PACKETS} packets to over 4 times the {span(usual)} of others"
    raise Failure(expected, span(min(notified)))


@case("IBTA CA17-45", timed=True)
def cnp_cuts_rate(bench: Bench) -> None:
    """A stream of CNPs lowers the rate of their queue pair, and not of another."""
    _slow_down(bench)


@case("IBTA CA17-46", timed=True)
def rate_recovers(bench: Bench) -> None:
    """When the CNPs have stopped, the rate rises again."""
    qp, address, usual = _slow_down(bench)
    for _ in range(100):
        bench.wire.idle(bench.device.quiet)
        if (taken := _burst_time(bench, qp, address, False)) < 2 * usual:
            return
    raise Failure(f"{_BURST_PACKETS} packets in about their usual {span(usual)}", span(taken))


def _quanta_time(bench: Bench, quanta: int) -> int:
    return transmission_time(quanta * _QUANTUM_BYTES, bench.device.file.rate)


def _pause(bench: Bench, quanta: int, of_others: bool = False) -> int:
    """Returns a time before which it cannot have arrived."""
    times = [quanta] * PRIORITIES  # of which only the one whose bit is set counts
    own = 1 << bench.device.file.priority
    enabled = 0xFF & ~own if of_others else own
    now = bench.wire.now()
    bench.wire.send_frame(encode(PauseFrame(bench.device.peer.mac, enabled, times)))
    bench.wire.idle(_quanta_time(bench, _REACTION_QUANTA))
    return now


def _first_data(bench: Bench, qp: Responder | Requester) -> int:
    """Has it send data, and returns when that came."""
    longest = _quanta_time(bench, _LONGEST_PAUSE)
    if isinstance(qp, Requester):
        qp.post_message()
        time = bench.wire.peek(qp.connection.inbox.requests, "its request", longest).time
        qp.serve()
    else:
        qp.deliver(qp.read())
        time = bench.wire.peek(qp.connection.inbox.responses, "its response", longest).time
        qp.settle()
    return time


def _latency(bench: Bench, qp: Responder | Requester) -> int:
    asked = bench.wire.now()
    return _first_data(bench, qp) - asked


def _sender(bench: Bench, role: type[Requester | Responder] | None = None) -> Responder | Requester:
    """A READ comes on the same wire as the pause, so by default that is how data is asked for."""
    bench.need("pfc")
    qp = (role or (Responder if bench.has("read") else Requester))(bench)
    latency = min(_latency(bench, qp) for _ in range(3))
    if (longest := _quanta_time(bench, _LONGEST_PAUSE)) < 8 * latency:
        raise Unsupported(f"the longest pause, {span(longest)}, is too short to tell from latency")
    return qp


@case("IEEE 802.1Qbb", each={"requests": Requester, "responses": Responder})
def pause_holds_each(bench: Bench, role: type[Requester | Responder]) -> None:
    """A pause of their priority holds {} back for its quanta of 512 bit times, and then ends."""
    qp = _sender(bench, role)
    paused = _pause(bench, _LONGEST_PAUSE)
    expect_wait("a pause", _first_data(bench, qp) - paused, _quanta_time(bench, _LONGEST_PAUSE))


def _expect_prompt(bench: Bench, qp: Responder | Requester, paused: int, why: str) -> None:
    longest = _quanta_time(bench, _LONGEST_PAUSE)
    if (waited := _first_data(bench, qp) - paused) > longest * 0.9:
        raise Failure(f"data at once, {why}", f"none for {span(waited)}")


@case("IEEE 802.1Qbb", timed=True)
def pause_of_zero_resumes(bench: Bench) -> None:
    """A pause time of 0 ends a pause at once."""
    qp = _sender(bench)
    paused = _pause(bench, _LONGEST_PAUSE)
    _pause(bench, 0)
    _expect_prompt(bench, qp, paused, "after a pause time of 0")


@case("IEEE 802.1Qbb", timed=True)
def pause_is_for_one_priority(bench: Bench) -> None:
    """A pause of the other priorities holds nothing back."""
    qp = _sender(bench)
    paused = _pause(bench, _LONGEST_PAUSE, of_others=True)
    _expect_prompt(bench, qp, paused, "since only other priorities are paused")


@case("IEEE 802.1Qbb", timed=True)
def pause_is_renewed(bench: Bench) -> None:
    """A second pause frame replaces the time that was left."""
    qp = _sender(bench)
    _pause(bench, _LONGEST_PAUSE // 2)
    bench.wire.idle(_quanta_time(bench, _LONGEST_PAUSE // 4))
    renewed = _pause(bench, _LONGEST_PAUSE // 2)
    waited = _first_data(bench, qp) - renewed
    expect_wait("a renewed pause", waited, _quanta_time(bench, _LONGEST_PAUSE // 2))
