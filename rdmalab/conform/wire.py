"""The tester's end of the cable in one case: it checks each frame, sorts it, and keeps it."""

from collections import deque
from collections.abc import Callable

from emu.results.capture import pcapng
from protocols.clock import NANOSECOND
from protocols.wire import opcodes
from rdmalab.conform.device import Device
from rdmalab.conform.errors import Failure, Silence
from rdmalab.conform.packets import BTH_START, Packet, from_frame, ip_packet, is_roce_from
from rdmalab.wording import duration

_MOST_PACKETS = 20_000  # in a case, so that a device that never stops cannot hold the suite


def span(picoseconds: int) -> str:
    return duration(picoseconds / NANOSECOND)


class Inbox:
    """What has arrived for one of the tester's queue pairs."""

    def __init__(self) -> None:
        self.requests, self.responses, self.cnps = deque[Packet](), deque[Packet](), deque[Packet]()

    def add(self, packet: Packet) -> None:
        if packet.opcode == opcodes.CNP:
            self.cnps.append(packet)
        else:
            (self.responses if packet.is_response else self.requests).append(packet)


class Wire:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.now: Callable[[], int] = device.link.now
        self.inboxes = {opcodes.MANAGEMENT_QP: Inbox()}
        self._frames: list[tuple[int, bytes, bool]] = []
        self._strangers = 0
        self._asked_at: int | None = None
        self._start = self.now()

    def open(self) -> tuple[int, Inbox]:
        number = self.device.new_number()
        return number, self.inboxes.setdefault(number, Inbox())

    def send(self, packet: Packet) -> None:
        self.send_frame(self.device.frame_of(packet))

    def send_frame(self, frame: bytes) -> None:
        self._asked_at = self.now()
        self._frames.append((self._asked_at, frame, True))
        self.device.link.send(frame)

    def idle(self, time: int) -> None:
        self.device.afford(time)
        deadline = self.now() + time
        while self._receive(deadline):
            pass

    def wait_for(self, queue: deque[Packet], time: int) -> Packet | None:
        """The first of that queue, which stays there."""
        self.device.afford(time)
        deadline = self.now() + time
        while not queue and self._receive(deadline):
            pass
        return queue[0] if queue else None

    def peek(self, queue: deque[Packet], expected: object, after: int = 0) -> Packet:
        """`after` is how long the device has to wait before it may send."""
        time = after + self.device.patience
        if packet := self.wait_for(queue, time):
            return packet
        got = f"nothing for {span(time)}"
        if stray := self.unread():
            got += f", but for {stray}"
        elif self._strangers:
            got += f", but for {self._strangers} frames that are not RoCEv2 from the device to us"
        raise Silence(str(expected), got)

    def take(self, queue: deque[Packet], expected: object, after: int = 0) -> Packet:
        self.peek(queue, expected, after)
        return queue.popleft()

    def unread(self) -> Packet | None:
        queues = (
            queue
            for number, inbox in self.inboxes.items()
            for queue in (inbox.requests, inbox.responses, inbox.cnps)
            if number != opcodes.MANAGEMENT_QP  # an earlier case's CM may still be closing
        )
        return next((queue[0] for queue in queues if queue), None)

    def _receive(self, deadline: int) -> bool:
        device = self.device
        arrival = device.link.receive(deadline)
        if arrival is None:
            return False
        time, frame = arrival
        if not is_roce_from(frame, device.station, device.peer):
            self._strangers += 1
            return time < deadline
        number = int.from_bytes(ip_packet(frame)[BTH_START + 5 : BTH_START + 8])
        if number in device.used_qps and number not in self.inboxes:  # of an earlier case
            return time < deadline
        self._frames.append((time, frame, False))
        if len(self._frames) > _MOST_PACKETS:
            raise Failure("an end to its packets", f"over {_MOST_PACKETS:,}")
        packet = from_frame(frame, device.station, device.peer, device.tag)
        packet.time = time
        if self._asked_at is not None and time >= self._asked_at:
            device.latencies.append(time - self._asked_at)
            self._asked_at = None
        if number not in self.inboxes:
            ours = " or ".join(f"{each:#x}" for each in list(self.inboxes)[1:] or [1])
            raise Failure(f"destination QP {ours}", f"destination QP {number:#x} in {packet}")
        self.inboxes[number].add(packet)
        return True

    def capture(self) -> bytes:
        """As pcapng of the device's port, in its time since the case began."""
        interface = pcapng.interface_description("device:1", "to tester:1", False)
        blocks = [pcapng.section_header(), interface]
        for time, frame, is_ours in sorted(self._frames, key=lambda each: each[0]):
            time_ns = max(0, time - self._start) // NANOSECOND
            alike = pcapng.PacketBlocks(len(frame), len(frame), infiniband=False)
            blocks.append(alike.make(0, time_ns, frame, not is_ours))
        return b"".join(blocks)
