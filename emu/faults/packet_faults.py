"""Faults planted on one direction of a link: which packets, and the port's hook that hits them."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Final

from mypy_extensions import i64

from emu.fabric.frame import Frame
from emu.fabric.hooks import FAULTS, Hook
from emu.fabric.port import Port
from emu.scenario.tables.faults import Delay, PacketFault
from emu.transports.transport import FaultFields, Transport
from protocols.randomness import Random
from protocols.wire.codec import decode_received, encode
from protocols.wire.ethernet.frame import EthernetFrame
from protocols.wire.packet import (
    CONGESTION_EXPERIENCED,
    FECN,
    INFINIBAND,
    TRANSPORT,
    Packet,
    RdmaPacket,
)

DROP: Final = "drop"
CORRUPT: Final = "corrupt"
MARK: Final = "mark"
DUPLICATE: Final = "duplicate"
DELAY: Final = "delay"


class Fault:
    """It asks each of `transports` in turn, since a Linux host's TCP can cross a RoCE fabric."""

    def __init__(
        self, table: PacketFault, seed: int, key: str, transports: list[Transport]
    ) -> None:
        self.effect = str(table.__struct_config__.tag)
        self.delay: i64 = table.by if isinstance(table, Delay) else 0
        self.hits: i64 = 0
        self._transports = transports
        self._readers: list[Callable[[Packet], FaultFields | None]] = [
            each.fault_fields for each in transports
        ]
        is_noise = table.bit_error_rate is not None
        # Which packets it counts. An empty set allows any value.
        self._class: str = table.match or ("any" if table.opcode or is_noise else "data")
        self._opcodes = table.opcodes(key)
        self._queue_pairs = set(table.qp or [])
        self._psns = set(table.psn or [])
        self._attempts = set(table.attempt or [])
        self._crossings: dict[FaultFields, int] = {}
        # Which of those it acts on.
        self._matched: i64 = 0
        self._nth = set(table.nth or [])
        self._every: i64 = table.every or 0
        usual = table.bit_error_rate if table.bit_error_rate is not None else 1.0
        self._probability: float = usual if table.probability is None else table.probability
        self._bit_error_rate: float = table.bit_error_rate or 0.0
        self._random = Random(seed, key)

    def applies_to(self, packet: Packet) -> bool:
        if packet.kind != TRANSPORT or not self._matches(packet):
            return False
        self._matched += 1
        if self._every:
            applies = self._matched % self._every == 0
        elif self._nth:
            applies = self._matched in self._nth
        elif 0.0 < self._bit_error_rate < 1.0:
            # 1 - (1 - rate) ^ bits, in a form that keeps rates as low as 1e-15.
            log_intact = 8.0 * float(packet.size) * math.log1p(-self._bit_error_rate)
            applies = self._random.chance(-math.expm1(log_intact))
        else:
            applies = self._random.chance(self._probability)
        if applies:
            self.hits += 1
        return applies

    def corrupted(self, packet: Packet) -> Packet:
        owner = next(each for each in self._transports if each.fault_fields(packet))
        return owner.corrupted(packet)

    def _matches(self, packet: Packet) -> bool:
        fields: FaultFields | None = None
        for read in self._readers:
            fields = read(packet)
            if fields is not None:
                break
        if fields is None:
            return False
        packet_class, opcode, queue_pair, psn, _ = fields
        if (
            (self._class != "any" and self._class != packet_class)
            or (self._opcodes and opcode not in self._opcodes)
            or (self._queue_pairs and queue_pair not in self._queue_pairs)
            or (self._psns and psn not in self._psns)
        ):
            return False
        if not self._attempts:
            return True
        attempt = self._crossings[fields] = self._crossings.get(fields, 0) + 1
        return attempt in self._attempts


def copy_of(packet: Packet) -> Packet:
    infiniband = isinstance(packet, RdmaPacket) and packet.path.framing == INFINIBAND
    return decode_received(encode(packet), infiniband)


def mark(packet: Packet) -> bool:
    """Signal congestion as the packet's wire does. True if that made a new ECN mark."""
    if isinstance(packet, RdmaPacket) and packet.path.framing == INFINIBAND:
        packet.congestion_flags |= FECN
        return False
    is_new = packet.ecn != CONGESTION_EXPERIENCED
    packet.ecn = CONGESTION_EXPERIENCED
    if isinstance(packet, EthernetFrame):
        packet.mark_congestion()
    return is_new


class FaultInjector(Hook):
    """It stays on its port after its faults have ended, for the packets that they delayed."""

    stage: ClassVar[int] = FAULTS
    events: ClassVar[tuple[str, ...]] = ("on_transmit",)

    def __init__(self) -> None:
        self.faults: list[Fault] = []

    def on_transmit(self, port: Port, frame: Frame) -> bool:
        if frame.is_injected:
            frame.is_injected = False
            port.lane(frame.lane).injected_bytes += frame.size
            port.lane(frame.lane).injected_packets += 1
            return True
        packet = frame.packet
        # Every fault counts every packet, whatever the others do to it.
        effects = {fault.effect: fault for fault in self.faults if fault.applies_to(packet)}
        if not effects:
            return True
        if DROP in effects:
            port.lose(frame, "fault")
            return False
        frame.data = None
        if MARK in effects and mark(packet):
            frame.is_markable = False
            port.ecn_marks += 1
        if DUPLICATE in effects:
            port.ledger.sent += 1
            port.ledger.on_cables += 1
            port.inject(copy_of(packet), frame.hops)
        if CORRUPT in effects:
            frame.load(effects[CORRUPT].corrupted(packet))
        if DELAY in effects:
            resume = partial(port.inject, frame.packet, frame.hops)
            port.engine.call_at(port.engine.now + effects[DELAY].delay, resume)
            return False
        return True


def injector_of(port: Port) -> FaultInjector:
    for hook in port.hooks():
        if isinstance(hook, FaultInjector):
            return hook
    injector = FaultInjector()
    port.add_hook(injector)
    return injector
