"""Real links that take in strangers' frames, and that may end at a host that is not emulated."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import trio

from emu.fabric.ethernet_port import OutsideHost
from emu.fabric.frame import Frame
from emu.fabric.hooks import capture
from emu.fabric.infiniband_port import InfinibandPort
from emu.fabric.port import Port
from emu.network import Network
from emu.runners.live.wires import (
    ETHERTYPE_FLOW_CONTROL,
    ETHERTYPE_INFINIBAND,
    FrameSocket,
    Wire,
    Wires,
)
from protocols.wire.codec import decode_received, encode
from protocols.wire.damaged import DamagedPacket
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.packet import ETHERNET_HEADER_BYTES, LINK_CONTROL, MANAGEMENT, TRANSPORT, Packet
from topologies.graph import End

# Strangers cannot be paused, so a port holds this much of their frames and drops the rest.
_SEND_QUEUE_BYTES = 512 * 2**10
_TIMEOUT_SECONDS = 1.0


class OpenWires(Wires):
    """A stranger's frame joins the queue of the port whose veth it was sent on.

    From there it meets the link's rate, flow control, faults and captures like any other.
    """

    def __init__(
        self,
        network: Network,
        sockets: Mapping[End, FrameSocket],
        infiniband: bool,
        defer: Callable[[Callable[[], None]], None],
    ) -> None:
        super().__init__(network, sockets, infiniband, _TIMEOUT_SECONDS)
        self._defer = defer
        self._crossed: set[Frame] = set()
        self._to_outside_hosts: set[Wire] = set()
        self._failures: dict[Wire, str] = {}

    def give_to_outside(self, end: End, copy_to: Callable[[bytes], None] | None = None) -> None:
        """The host's frames are written to its veth as they arrive, for someone else to read."""
        wire = self.entering[end]
        self._to_outside_hosts.add(wire)

        def hand_over(packet: Packet) -> None:
            data = encode(packet)
            self._write_unawaited(wire, data)
            if copy_to is not None:
                copy_to(data)

        OutsideHost(wire.receiver.device, hand_over)

    async def serve_node(self, ends: list[End]) -> None:
        await super().serve_node(
            [end for end in ends if self.entering[end] not in self._to_outside_hosts]
        )

    def carry(self, sender: Port, frame: Frame) -> None:
        wire = self._by_sender[sender]
        if frame in self._crossed:
            self._crossed.remove(frame)
        elif wire not in self._to_outside_hosts:
            super().carry(sender, frame)
        elif frame.packet.kind != TRANSPORT:
            self._write_unawaited(wire, encode(frame.packet))

    def send_for(self, end: End, data: bytes) -> None:
        """Send a frame into a veth, as a program in that node would."""
        wire = self.leaving[end]
        try:
            wire.source.send(data)
        except OSError:
            self._defer(partial(self._reject, wire, data, "bad-length"))
        self.read(wire)

    async def settled(self) -> None:
        """Returns when the frames that have been read so far have joined their queues."""
        reached = trio.Event()
        self._defer(reached.set)
        await reached.wait()

    def is_half_full(self, end: End) -> bool:
        lanes = self.leaving[end].sender.backlog().values()
        return sum(lane.queued_bytes for lane in lanes) > _SEND_QUEUE_BYTES // 2

    def warnings(self) -> list[str]:
        warnings = [
            f"{failure}; frames went round that veth" for failure in self._failures.values()
        ]
        for wire in self.leaving.values():
            if wire not in self._to_outside_hosts and (count := wire.sink.take_drop_count()):
                warnings.append(f"{count} frames from {wire.name} came too fast to be read")
        return warnings

    def _write_unawaited(self, wire: Wire, data: bytes) -> None:
        with suppress(OSError):  # the host has its interface down, or a smaller MTU
            wire.source.send(data)
        wire.count(data)

    def _fail(self, wire: Wire, message: str) -> None:
        """Users can upset a veth from the prompt. That must not end their session."""
        self._failures.setdefault(wire, message)
        self._unread_frames -= len(wire.unread)
        wire.unread.clear()

    def _on_stranger(self, wire: Wire, data: bytes) -> None:
        super()._on_stranger(wire, data)
        wire.count(data)
        if not self._infiniband:
            self._defer(partial(self._enter, wire, data))
        elif int.from_bytes(data[12:14]) in (ETHERTYPE_INFINIBAND, ETHERTYPE_FLOW_CONTROL):
            self._defer(partial(self._enter, wire, data[ETHERNET_HEADER_BYTES:]))
        else:
            self._defer(partial(self._drop, wire.receiver, _unknown(data), "not-infiniband"))

    def _enter(self, wire: Wire, data: bytes) -> None:
        packet, sender = decode_received(data, self._infiniband), wire.sender
        if isinstance(sender, InfinibandPort) and (cause := _objection(sender, packet)):
            self._reject(wire, data, cause)
        elif packet.kind == LINK_CONTROL:
            self._capture(wire, data)
            wire.receiver.on_control_packet(packet)
        elif not sender.active:
            self._drop(sender, packet, "port-inactive")
        elif sender.lane(packet.lane).queued_bytes > _SEND_QUEUE_BYTES:
            self._drop(sender, packet, "send-queue")
        else:
            if packet.kind == TRANSPORT:
                sender.ledger.sent += 1
            frame = Frame(packet)
            self._crossed.add(frame)
            sender.enqueue(frame)

    def _reject(self, wire: Wire, data: bytes, cause: str) -> None:
        self._capture(wire, data)
        self._drop(wire.receiver, _unknown(data), cause)

    def _capture(self, wire: Wire, data: bytes) -> None:
        for port in (wire.sender, wire.receiver):
            capture(port, data, port is wire.sender)

    def _drop(self, port: Port, packet: Packet, cause: str) -> None:
        port.ledger.sent += 1
        port.record_drop(packet, cause)


def _unknown(data: bytes) -> Packet:
    return Packet(TRANSPORT, len(data))


def _objection(port: InfinibandPort, packet: Packet) -> str | None:
    """Why no port would take a packet. Our own devices never send such ones."""
    if isinstance(packet, DamagedPacket):
        return packet.cause
    if packet.kind != MANAGEMENT:
        return None if packet.lane < len(port.credits) else "bad-lane"
    smp = Datagram.directed_in(packet)
    return None if smp and smp.hop_pointer else "bad-smp"  # on a cable, it is past hop 0
