"""How long a transfer takes alone on its fabric, worked out and not simulated.

It is exact for RC on a single path, and otherwise a bound that no run beats.
"""

from emu.fabric.timing import CUT_THROUGH_BYTES
from emu.scenario.scenario import Scenario
from emu.scenario.tables.transfers import Posting, Replay, Transfer
from protocols.clock import transmission_time
from protocols.transport.work import OPERATIONS, READ, SEND, packets_in
from topologies.graph import End
from topologies.paths import Hop, Hops

_DEEP = 1 << 20  # messages posted at once

Paths = tuple[Hops, ...]
Runs = list[tuple[int, int]]  # sizes in the order in which they are sent, and how many of each


class IdealTimes:
    """A transport derives from it, and gives `_packets` and `_reply_bytes`."""

    starts_slowly = False  # so a connection's later messages are quicker than its first

    def __init__(self, scenario: Scenario, *, with_devices: bool, all_posted: bool = False) -> None:
        """With `all_posted`, no message waits for the queue pair's message rate."""
        paths, sprays = scenario.paths, scenario.transport.sprays or scenario.routes_adaptively
        self._between = paths.sprayed if sprays else paths.between
        self._scenario = scenario
        self._tables = tables = scenario.tables
        self._overhead_bytes = scenario.overhead_bytes
        self._switch_latency = tables.switch.latency if with_devices else 0
        self._send_latency = tables.nic.send_latency if with_devices else 0
        self._receive_latency = tables.nic.receive_latency if with_devices else 0
        self._bus = tables.host.bus(tables.fabric.mtu) if with_devices else None
        self._posting_gap = self._bus.qp_gap if self._bus and not all_posted else 0
        self._known: dict[object, int] = {}
        self._messages: dict[tuple[End, End, int], tuple[int, int]] = {}
        self._alike: dict[tuple[Paths, int], tuple[int, int]] = {}

    def of(self, transfer: Transfer) -> int:
        """On the quickest of the paths that have the fewest links, or sprayed over them all."""
        return self._after(0, transfer)

    def _after(self, waiting: int, transfer: Transfer) -> int:
        """If its first message must wait that long for its connection."""
        workload, (there, back) = transfer.workload, self._ways(transfer)
        if not isinstance(workload, Replay):
            shape = workload.size, workload.message_size, workload.depth
            return waiting + self._of(OPERATIONS[workload.op], *shape, there, back)
        total = 0
        for postings in workload.stages(in_turn=not self.starts_slowly):
            moving = waiting + postings[0].gap + self._stage(postings, there, back)
            total += max(moving, sum(each.gap * each.count for each in postings))
            waiting = 0
        return total

    def _stage(self, postings: list[Posting], there: Paths, back: Paths) -> int:
        """Each way's messages back to back, with the shortest headers that any of them has."""
        if len(postings) == 1:
            (only,) = postings
            shape = only.size * only.count, max(only.size, 1), _DEEP
            return self._of(OPERATIONS[only.op], *shape, there, back)
        longest = 0
        for is_read, ways in ((False, (there, back)), (True, (back, there))):
            if own := [each for each in postings if (each.op == "read") == is_read]:
                messages = [(each.size, each.count) for each in own]
                operations = {OPERATIONS[each.op] for each in own}
                longest = max(longest, min(self._burst(op, messages, ways) for op in operations))
        return self._send_latency + longest + self._receive_latency

    def _of(
        self, operation: int, size: int, message_size: int, depth: int, there: Paths, back: Paths
    ) -> int:
        ways = (back, there) if operation == READ else (there, back)
        key = (operation, size, message_size, depth, ways)
        if key not in self._known:
            self._known[key] = self._transfer(*key)
        return self._known[key]

    def _ends(self, transfer: Transfer) -> tuple[End, End]:
        ends = self._scenario.topology.ends
        return ends(transfer.src)[transfer.nics[0]], ends(transfer.dst)[transfer.nics[1]]

    def _ways(self, transfer: Transfer) -> tuple[Paths, Paths]:
        source, target = self._ends(transfer)
        return self._between(source, target), self._between(target, source)

    def of_message(self, source: End, target: End, size: int) -> tuple[int, int]:
        """How long a SEND holds its sender's link, and how long until its receiver has it."""
        times = self._messages.get((source, target, size))
        if times is None:
            paths = self._between(source, target)
            if (paths, size) not in self._alike:
                self._alike[paths, size] = self._message(size, paths) if paths else (0, 0)
            times = self._messages[source, target, size] = self._alike[paths, size]
        return times

    def _message(self, length: int, paths: Paths) -> tuple[int, int]:
        packets, crossing = self._crossing(length, paths)
        holding = sum(self._serialisation(size, paths[0][0].rate) * n for size, n in packets)
        delivery = self._send_latency + crossing + self._receive_latency
        if bus := self._bus:
            paced = self._dma_time(length)
            delivery += bus.fetch_time(length) + bus.packet_time(length) + max(paced - holding, 0)
            holding = max(holding, paced)
        return holding, delivery

    def _dma_time(self, length: int) -> int:
        """The least from a NIC's first packet of a message to its last."""
        mtu = self._tables.fabric.mtu
        return (packets_in(length, mtu) - 1) * self._bus.packet_time(mtu) if self._bus else 0

    def _crossing(self, length: int, paths: Paths) -> tuple[Runs, int]:
        packets = [(size, count) for size, count in self._packets(SEND, length) if count]
        return packets, min(self._trip(packets, hops) for hops in paths)

    def _transfer(
        self, operation: int, size: int, message_size: int, depth: int, ways: tuple[Paths, Paths]
    ) -> int:
        """The longest of the bounds that the links and each limit on messages in flight set."""
        full = min(size, message_size)
        earlier = packets_in(size, message_size) - 1
        last = size - earlier * full
        hosts = self._send_latency + self._receive_latency
        if self._bus and operation != READ:
            hosts += self._bus.fetch_time(last)
        one_message = self._burst(operation, [(full, 1)], ways)
        bounds = [self._paced_by_host(operation, full, earlier, last, ways)]
        if not earlier:
            return hosts + max(one_message, *bounds)

        bounds.append(self._burst(operation, [(full, earlier), (last, 1)], ways))
        windows = [(depth, one_message + hosts)]
        if operation == READ and "max_reads" in self._scenario.transport.nic_keys:
            windows.append((self._tables.nic.max_reads, one_message))
        for window, round_time in windows:
            rounds, others = divmod(earlier, window)
            final_round = self._burst(operation, [(full, others), (last, 1)], ways)
            bounds.append(rounds * round_time + final_round)
        return hosts + max(bounds)

    def _paced_by_host(
        self, operation: int, full: int, earlier: int, last: int, ways: tuple[Paths, Paths]
    ) -> int:
        """Like `_burst`, but held to the queue pair's message rate, or to PCIe's bandwidth."""
        if not (bus := self._bus):
            return 0
        by_rate = earlier * self._posting_gap + self._burst(operation, [(last, 1)], ways)
        tail = min(last, (last - 1) % self._tables.fabric.mtu + 1)
        each = self._dma_time(full) + bus.packet_time((full - 1) % self._tables.fabric.mtu + 1)
        by_dma = earlier * each + self._dma_time(last) + self._burst(SEND, [(tail, 1)], ways)
        return max(by_rate, by_dma)

    def _burst(self, operation: int, messages: Runs, ways: tuple[Paths, Paths]) -> int:
        """From NIC to NIC and back, for messages sent back to back."""
        data = [
            (size, packets * count)
            for length, count in messages
            for size, packets in self._packets(operation, length)
            if packets * count
        ]
        size = self._reply_bytes(operation)
        return (
            min(self._trip(data, hops) for hops in ways[0])
            + min(self._trip([(size, 1)], hops) for hops in ways[1])
            + (self._send_latency if operation == READ else 0)
        )

    def _packets(self, operation: int, length: int) -> Runs:
        """The sizes of the packets that carry one message."""
        raise NotImplementedError

    def _reply_bytes(self, operation: int) -> int:
        """The one packet that crosses the other way: a READ's request, or else the last ACK."""
        raise NotImplementedError

    def _trip(self, packets: Runs, hops: Hops) -> int:
        """A packet starts on a link once it has reached it and the one before has left.

        Only the first and the last of a run of like packets need be followed.
        """
        if hops[0].total_rate and sum(count for _, count in packets) > 1:
            return self._sprayed_trip(packets, hops)
        free_at = [0] * len(hops)
        for size, count in packets:
            first = last = 0
            for index, hop in enumerate(hops):
                holding = self._serialisation(size, hop.rate)
                first = max(first, free_at[index])
                last = max(last, first + (count - 1) * holding)
                free_at[index] = last + holding
                forwarding = self._forwarding(size, hop)
                first, last = first + forwarding, last + forwarding
        return free_at[-1] + hops[-1].delay

    def _sprayed_trip(self, packets: Runs, hops: Hops) -> int:
        """Packets may overtake. Each must still cross alone, and each hop must carry them all."""

        def reaching(size: int, hops: Hops) -> int:
            return sum(self._forwarding(size, hop) for hop in hops)

        bounds, sent = [], 0
        for size, count in packets:
            holding = self._serialisation(size, hops[0].rate)
            sent += count * holding
            bounds.append(sent - holding + self._trip([(size, 1)], hops))
        first, least = packets[0][0], min(packets)[0]
        behind_first = self._serialisation(first, hops[0].rate)
        for at, hop in enumerate(hops):
            before = min(reaching(first, hops[:at]), behind_first + reaching(least, hops[:at]))
            carrying = sum(self._serialisation(size, hop.total_rate) * n for size, n in packets)
            # From the last bit of the last packet on this hop.
            after = self._trip([(least, 1)], hops[at:]) - self._serialisation(least, hop.rate)
            if hop.total_rate > hop.rate:  # a rate that is not a link's rounds differently
                carrying -= sum(count for _, count in packets)
            bounds.append(before + carrying + max(after, 0))
        return max(bounds)

    def _forwarding(self, size: int, hop: Hop) -> int:
        """From a packet's first bit on this hop until its first bit may be on the next."""
        if self._tables.switch.cut_through and not hop.feeds_faster:
            size = min(size, CUT_THROUGH_BYTES)
        return self._serialisation(size, hop.rate) + hop.delay + self._switch_latency

    def _serialisation(self, size: int, rate: int) -> int:
        return transmission_time(size + self._overhead_bytes, rate)
