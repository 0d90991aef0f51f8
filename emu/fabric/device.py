"""What a port belongs to, and the counters that all devices of a run share."""

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from emu.engine.events import Engine
from emu.fabric.frame import Frame, FramePool
from protocols.wire.opcodes import RNR_TIMER_MASK, SYNDROME_RNR_NAK, SYNDROME_SEQUENCE_NAK
from protocols.wire.packet import Packet

if TYPE_CHECKING:
    from emu.fabric.port import Port


class Ledger:
    """The run's account of its packets. Devices write to it and never read it."""

    def __init__(self) -> None:
        self.frames: Final = FramePool()
        # Transport packets of every kind.
        self.sent: i64 = 0
        self.delivered: i64 = 0
        self.on_cables: i64 = 0
        self.drops: dict[tuple[str, int, str, int, str], int] = {}  # node, port, peer, lane, cause
        # The first and the last, by node, cause and destination address.
        self.drop_times: dict[tuple[str, str, int], tuple[int, int]] = {}

        self.data_packets: i64 = 0
        self.packet_hops: i64 = 0
        self.cnps: i64 = 0
        self.sequence_naks: i64 = 0
        self.rnr_naks: i64 = 0
        self.trims: i64 = 0
        self.host_cpu: i64 = 0
        self.stream_bytes: i64 = 0  # delivered by TCP
        self.last_progress: i64 = 0

    def count_answer(self, syndrome: i64) -> None:
        if syndrome == SYNDROME_SEQUENCE_NAK:
            self.sequence_naks += 1
        elif syndrome & ~RNR_TIMER_MASK == SYNDROME_RNR_NAK:
            self.rnr_naks += 1


@mypyc_attr(allow_interpreted_subclasses=True)
class Agent:
    """A node's management software."""

    def on_packet(self, port: "Port", packet: Packet) -> None:
        """A management packet has arrived."""

    def on_link(self, port: "Port", is_up: bool) -> None:
        """A port has lost its link, or has it again."""


class Device:
    """A switch, or one NIC of a host."""

    def __init__(self, engine: Engine, ledger: Ledger, name: str, identity: int) -> None:
        self.engine: Final = engine
        self.ledger: Final = ledger
        self.name = name
        self.identity = identity  # its MAC address or datapath id, and the root of its GUID
        self.ports: list[Port] = []
        self.agent = Agent()

    def on_frame(self, port: "Port", frame: Frame) -> None:
        """A transport packet has arrived."""
        raise NotImplementedError

    def prefetch_arrival(self, frame: Frame) -> None:
        """`on_frame` will soon be called."""

    def prefetch_turn(self) -> None:
        """`pull` will soon be called."""

    def pull(self, lane: i64) -> None:
        """The port can send on a lane that the device offered: enqueue a packet, or withdraw."""
        raise NotImplementedError
