"""How long a transfer takes alone over TCP. It is a close bound, where RC's is exact."""

from functools import cached_property

from emu.nic.host_interface import StackCost
from emu.scenario.scenario import Scenario
from emu.scenario.tables.transfers import Replay, Transfer
from emu.transports.ideal import IdealTimes, Paths, Runs
from emu.transports.tcp.connection import stack_cost
from emu.transports.tcp.transport import Tcp, is_iwarp, segment_size
from protocols.clock import transmission_time
from protocols.congestion.base import TCP_ACKS
from protocols.congestion.registry import ALGORITHMS, algorithm_named
from protocols.transport.tcp.framing import HEADER_BYTES
from protocols.transport.work import READ, SEND, packets_in
from protocols.wire.packet import MIN_ETHERNET_BYTES
from protocols.wire.tcp import iwarp
from protocols.wire.tcp.segment import header_bytes

_SYN_OPTION_BYTES = 12


class StreamIdealTimes(IdealTimes):
    starts_slowly = True

    def __init__(self, scenario: Scenario, *, with_devices: bool, all_posted: bool = False) -> None:
        super().__init__(scenario, with_devices=with_devices, all_posted=all_posted)
        fabric = scenario.tables.fabric
        self._cost = stack_cost(scenario) if with_devices else StackCost()
        self._is_iwarp = is_iwarp(scenario)
        self._tcp = scenario.table(Tcp)
        self._headers = header_bytes(fabric.ip_version == 4, fabric.vlan is not None)
        self._mss = segment_size(scenario)
        name = scenario.mechanisms.algorithm
        is_built_in = name in ALGORITHMS
        self._has_slow_start = is_built_in and algorithm_named(name, [TCP_ACKS]).needs == TCP_ACKS
        self._handshakes: dict[tuple[Paths, Paths], int] = {}

    def of(self, transfer: Transfer) -> int:
        """With the wait for the handshake, which begins when the connection is opened."""
        ways = self._ways(transfer)
        if ways not in self._handshakes:
            sizes = [_SYN_OPTION_BYTES] + ([iwarp.GREETING_BYTES] if self._is_iwarp else [])
            self._handshakes[ways] = sum(
                self._one_way([(size, 1)], paths) for size in sizes for paths in ways
            )
        workload = transfer.workload
        longest = min(workload.size, workload.message_size)
        head_start = self._send_latency + (0 if transfer.on_demand else workload.start)
        head_start += self._bus.fetch_time(longest) if self._bus else 0
        head_start += workload.messages[0].gap if isinstance(workload, Replay) else 0
        waiting = max(self._handshakes[ways] - head_start, 0) if self._tcp.handshake else 0
        if not waiting:
            return super().of(transfer)
        # The host posts at its own pace during the handshake.
        return max(super().of(transfer), self._all_posted._after(waiting, transfer))

    @cached_property
    def _all_posted(self) -> "StreamIdealTimes":
        if not self._posting_gap:
            return self
        return StreamIdealTimes(self._scenario, with_devices=True, all_posted=True)

    def _transfer(
        self, operation: int, size: int, message_size: int, depth: int, ways: tuple[Paths, Paths]
    ) -> int:
        earlier = packets_in(size, message_size) - 1
        messages = [(message_size, earlier), (size - earlier * message_size, 1)]
        payloads = self._payloads(operation, messages)
        windowed = self._windowed(payloads, not earlier, not earlier, ways)
        if earlier and message_size >= 2 * self._mss:
            windowed = max(windowed, self._windowed(payloads, False, True, ways))
        windowed += self._send_latency + self._reply(operation, ways[1]) + self._receive_latency
        return max(windowed, super()._transfer(operation, size, message_size, depth, ways))

    def _burst(self, operation: int, messages: Runs, ways: tuple[Paths, Paths]) -> int:
        payloads = self._payloads(operation, messages)
        if self._is_iwarp or sum(count for _, count in messages) == 1:
            data = self._one_way(payloads, ways[0])
        else:  # where segments end depends on when each message is posted
            data = self._streaming(_bytes_in(payloads), self._mss, ways[0])
        return data + self._reply(operation, ways[1])

    def _reply(self, operation: int, paths: Paths) -> int:
        """A READ's request and its fetch from memory, or else the last ACK."""
        if operation != READ:
            return self._one_way([(0, 1)], paths)
        request = iwarp.MAX_OVERHEAD_BYTES + iwarp.READ_REQUEST_BODY.size
        size = request if self._is_iwarp else HEADER_BYTES
        return self._one_way([(size, 1)], paths) + self._send_latency

    def _crossing(self, length: int, paths: Paths) -> tuple[Runs, int]:
        payloads = self._payloads(SEND, [(length, 1)])
        frames = [(self._frame(size), count) for size, count in payloads]
        return frames, self._one_way(payloads, paths)

    def _payloads(self, operation: int, messages: Runs) -> Runs:
        """The segments' sizes, and how many there are of each."""
        if self._is_iwarp:
            mtu, payloads = self._tables.fabric.mtu, []
            header = iwarp.UNTAGGED_HEADER_BYTES if operation == SEND else iwarp.TAGGED_HEADER_BYTES
            for length, count in messages:
                full = packets_in(length, mtu) - 1
                for size, each in ((mtu, full), ((length - full * mtu + 3) & ~3, 1)):
                    payloads.append((header + size + iwarp.CRC_BYTES, each * count))
        else:
            total = sum((length + HEADER_BYTES) * count for length, count in messages)
            payloads = [
                (self._mss, total // self._mss),
                (total % self._mss, min(total % self._mss, 1)),
            ]
        return [(size, count) for size, count in payloads if count]

    def _one_way(self, payloads: Runs, paths: Paths) -> int:
        """At the pace of the links, or of a core if that is slower."""
        frames = [(self._frame(size), count) for size, count in payloads]
        wire = min(self._trip(frames, hops) for hops in paths)
        first, last = (min(self._trip([(frames[at][0], 1)], h) for h in paths) for at in (0, -1))
        earlier = sum(count for _, count in payloads) - 1
        sending, receiving = self._cores(_bytes_in(payloads) - payloads[-1][0], earlier)
        return max(wire, sending + last, first + receiving) + self._cost.latency

    def _streaming(self, total: int, full: int, paths: Paths, sure: int = 1) -> int:
        """`_one_way` for that many bytes, however they are cut. One segment has `sure` or more."""
        others = packets_in(total, full) - 1
        cable_bytes = total + self._headers + others * (self._headers + self._overhead_bytes)

        def around(size: int, rate: int) -> int:
            rest = transmission_time(max(cable_bytes - self._frame(size), 0), rate) - others
            return self._one_way([(size, 1)], paths) + rest

        return max(
            around(1, max(min(hops).rate for hops in paths)),
            # Each of the others is before that one on the first link, or behind it on the last.
            around(sure, max(paths[0][0].rate, paths[0][-1].rate)),
            self._one_way([(1, 1)], paths) + max(self._cores(max(total - full, 0), others)),
        )

    def _cores(self, payload: int, segments: int) -> tuple[int, int]:
        """The least time of the sender's and of the receiver's. Each segment's rounds down."""
        cost, acks = self._cost, segments // self._tcp.ack_every
        sending = segments * cost.segment + max(payload * cost.sent_mb // 10**6 - segments, 0)
        receiving = max(payload * cost.received_mb // 10**6 - segments, 0)
        return sending, receiving + (segments + acks) * cost.segment

    def _windowed(
        self, payloads: Runs, is_one_message: bool, mostly_full: bool, ways: tuple[Paths, Paths]
    ) -> int:
        """What is beyond the first n windows leaves after n round trips, at the earliest."""
        tcp, total, full = self._tcp, _bytes_in(payloads), max(payloads)[0]
        # One message is cut into equal segments, and the windows hold a whole number of them.
        unit, spare = (full, self._mss - full) if is_one_message else (1, 0)
        limit = max((tcp.receive_window - spare) // unit, 1)
        initial = (tcp.initial_window * self._mss - spare) // unit
        initial = min(initial, limit) if self._has_slow_start else limit
        # A short segment crosses sooner. Between full ones, it gains a round only its own bytes.
        slack = full if mostly_full and not is_one_message else 0
        least = full if mostly_full else min(payloads)[0] if self._is_iwarp else 1
        crossing = self._one_way([(least, 1)], ways[0])
        round_trip = crossing + self._one_way([(0, 1)], ways[1])
        # A window's first ACK waits for more segments, unless a fault draws it out.
        ack_wait = 0
        if is_one_message and not self._tables.fault:
            ack_wait = self._one_way([(full, tcp.ack_every)], ways[0]) - crossing
            ack_wait = min(ack_wait, tcp.ack_delay)

        longest, waited, units = 0, 0, packets_in(total, unit)
        sent = window = initial
        while sent < units:
            if window % tcp.ack_every:
                ack_wait = 0
            skipped = (units - 1 - sent) // (limit + slack) if window == limit else 0
            waited += (1 + skipped) * (round_trip + ack_wait)
            sent += skipped * (limit + slack)
            if not is_one_message:
                sure = full if mostly_full and total - sent > 3 * full else 1
                rest = self._streaming(total - sent, full, ways[0], sure)
            else:
                runs = [(full, units - 1 - sent), (payloads[-1][0], 1)]
                rest = self._one_way([run for run in runs if run[1]], ways[0])
            longest = max(longest, waited + rest)
            window = min(initial + sent + slack, limit)
            sent += slack + window
        return longest

    def _frame(self, payload: int) -> int:
        return max(self._headers + payload, MIN_ETHERNET_BYTES)


def _bytes_in(payloads: Runs) -> int:
    return sum(size * count for size, count in payloads)
