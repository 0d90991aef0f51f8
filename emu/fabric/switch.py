"""An output-queued switch, for either wire. It forwards on the destination LID or MAC address."""

from itertools import chain
from typing import Final

from mypy_extensions import i64, mypyc_attr

from emu.engine.events import Engine
from emu.fabric.device import Device, Ledger
from emu.fabric.flow_cache import UNCACHED, CachedHop, forget_all_flows
from emu.fabric.frame import Frame
from emu.fabric.port import Port
from protocols.wire.codec import decode_received, encode
from protocols.wire.ethernet.frame import MULTICAST_BIT
from protocols.wire.opcodes import PROBE, UC
from protocols.wire.packet import RdmaPacket

_TOLERANCE_BYTES: Final = 32768
_TURN_SLOTS: Final = 2048
_NO_QUEUE: Final = 1 << 60
_MOST_CACHED_HOPS: Final = 32  # so that a routing loop takes no memory
_PAGE_BITS: Final = 8
PAGE_ENTRIES: Final = 1 << _PAGE_BITS


class Route:
    """The ports that lead to a destination: one, or an ECMP group."""

    def __init__(self, ports: list[Port]) -> None:
        self.only_port: Port | None = None
        self.ports = ports
        self.ordered_port: Port | None = None  # for what must not adapt; None: by hash
        self.set_ports(ports)

    def set_ports(self, ports: list[Port]) -> None:
        forget_all_flows()
        self.only_port = ports[0] if len(ports) == 1 else None
        self.ports = ports


_EMPTY_PAGE: Final[list[Route | None]] = [None] * PAGE_ENTRIES


class ForwardingTable:
    """Routes by address, in pages of consecutive ones. Most pages are alike, and share one list."""

    def __init__(self, lowest_address: i64) -> None:
        """It is the first of a page."""
        self._lowest_address = lowest_address
        self._pages: list[list[Route | None]] = []
        self._private: set[int] = set()  # the pages that may be written to

    def lookup(self, address: i64) -> Route | None:
        index = address - self._lowest_address
        if index < 0 or index >> _PAGE_BITS >= len(self._pages):
            return None
        return self._pages[index >> _PAGE_BITS][index & PAGE_ENTRIES - 1]

    def routes(self) -> dict[int, Route]:
        numbered = enumerate(chain.from_iterable(self._pages), self._lowest_address)
        return {address: route for address, route in numbered if route is not None}

    def snapshot(self) -> "ForwardingTable":
        """A copy that later changes to its groups do not reach."""
        pages = {id(page): page for page in self._pages}
        routes = {route for page in pages.values() for route in page if route is not None}
        copies = {route: Route(route.ports) for route in routes}
        copied = {key: [None if r is None else copies[r] for r in pages[key]] for key in pages}
        table = ForwardingTable(self._lowest_address)
        table._pages = [copied[id(page)] for page in self._pages]
        return table

    def load(self, first_address: i64, routes: list[Route | None]) -> None:
        """Routes for consecutive addresses."""
        alike: dict[tuple[Route | None, ...], list[Route | None]] = {}
        at: i64 = 0
        while at < len(routes):
            address = first_address + at
            if address % PAGE_ENTRIES or at + PAGE_ENTRIES > len(routes):
                self.install(address, routes[at])
                at += 1
            else:
                page = routes[at : at + PAGE_ENTRIES]
                self.share_page(address, alike.setdefault(tuple(page), page))
                at += PAGE_ENTRIES

    def share_page(self, first_address: i64, page: list[Route | None]) -> None:
        """The list is never changed, so it may serve other pages too."""
        forget_all_flows()
        number = (first_address - self._lowest_address) >> _PAGE_BITS
        while len(self._pages) <= number:
            self._pages.append(_EMPTY_PAGE)
        self._pages[number] = page
        self._private.discard(number)

    def install(self, address: i64, route: Route | None) -> None:
        forget_all_flows()
        index = address - self._lowest_address
        number = index >> _PAGE_BITS
        if number not in self._private:
            page = self._pages[number] if number < len(self._pages) else _EMPTY_PAGE
            self.share_page(address, list(page))
            self._private.add(number)
        self._pages[number][index & PAGE_ENTRIES - 1] = route


@mypyc_attr(allow_interpreted_subclasses=True)
class Pipeline:
    """Decides what becomes of a frame for which the forwarding table has no route."""

    def process(self, port: Port, frame: Frame) -> None:
        raise NotImplementedError


class Switch(Device):
    def __init__(
        self,
        engine: Engine,
        ledger: Ledger,
        name: str,
        identity: int,
        table: ForwardingTable,
        hash_salt: i64,
    ) -> None:
        super().__init__(engine, ledger, name, identity)
        self.table = table
        self.flood: Route | None = None  # every port that takes a copy of a multicast frame
        self.pipeline: Pipeline | None = None
        self._is_adaptive = False
        self._hash_salt = hash_salt
        self._turns: list[int] = []
        self._healthy: ForwardingTable | None = None

    def hash_resiliently(self) -> None:
        """From now on a flow keeps the port that it has now, whenever its group holds that port."""
        if self._healthy is None:
            self._healthy = self.table.snapshot()

    def route_adaptively(self) -> None:
        if not self._is_adaptive:
            forget_all_flows()
            self._is_adaptive = True
            self._turns = [self.hash(slot) & 0xFF for slot in range(_TURN_SLOTS)]

    def on_frame(self, port: Port, frame: Frame) -> None:
        egress = self._route(frame)
        if egress is None:
            self._on_miss(port, frame)
        else:
            port.forward(frame, egress)

    def prefetch_arrival(self, frame: Frame) -> None:
        if frame.hop.egress is not None:
            frame.hop.egress.prefetch_enqueue()

    def _route(self, frame: Frame) -> Port | None:
        route = self.table.lookup(frame.dst)
        if route is None:
            return None
        egress = route.only_port
        adapts = egress is None and self._is_adaptive
        if egress is None:
            egress = (
                self._adapt(route, frame) if adapts else self._ecmp(route, frame.dst, frame.entropy)
            )
        hop = frame.hop
        if hop is not UNCACHED and frame.hops < _MOST_CACHED_HOPS:
            if not adapts:
                hop.remember(self, frame.dst, frame.entropy, egress)
                hop.next_lane_id = id(egress.lane(frame.lane))
            if hop.onward is None:
                hop.onward = CachedHop()
            frame.pass_hop()
        return egress

    def egress_ports(self, dst: i64, entropy: int | None) -> list[Port]:
        """Where a connection's data would go now. One that sprays has no single `entropy`."""
        route = self.table.lookup(dst)
        if route is None:
            return []
        if entropy is None or self._is_adaptive or len(route.ports) < 2:
            return route.ports
        return [self._ecmp(route, dst, entropy)]

    def _ecmp(self, route: Route, dst: i64, entropy: i64) -> Port:
        point = self.hash(entropy)
        healthy = None if self._healthy is None else self._healthy.lookup(dst)
        if healthy is not None:
            kept = healthy.ports[point % len(healthy.ports)]
            if kept in route.ports:
                return kept
            point //= len(healthy.ports)  # the flows of one port share the remainder
        return route.ports[point % len(route.ports)]

    def _adapt(self, route: Route, frame: Frame) -> Port:
        """A destination's packets take the ports in turn, but for those dead or far behind.

        Always taking the shortest queue would lock each flow to the port that it has just left.
        """
        packet, ports = frame.packet, route.ports
        count: i64 = len(ports)
        if not isinstance(packet, RdmaPacket) or (packet.opcode >= UC and packet.opcode != PROBE):
            ordered = route.ordered_port  # only RC can take its packets in any order
            return ports[self.hash(frame.entropy) % count] if ordered is None else ordered
        least: i64 = _NO_QUEUE
        for port in ports:
            if port.active:
                least = min(least, port.lane(frame.lane).queued_bytes)
        # ACKs have turns of their own, so that they leave no holes in the data's.
        slot = (frame.dst * 2 + (1 if packet.payload_length else 0)) % _TURN_SLOTS
        turn: i64 = self._turns[slot]
        for step in range(count):
            port = ports[(turn + step) % count]
            if port.active and port.lane(frame.lane).queued_bytes <= least + _TOLERANCE_BYTES:
                self._turns[slot] = (turn + step + 1) % count
                return port
        return ports[0]

    def replicate(self, port: Port, frame: Frame, egresses: list[Port]) -> None:
        """Send a frame that came in by `port` out of each of these. A copy counts as sent."""
        for egress in egresses[1:]:
            copy = Frame(decode_received(encode(frame.packet), False))
            copy.port, copy.hops = port, frame.hops
            self.ledger.sent += 1
            port.forward(copy, egress)
        port.forward(frame, egresses[0])

    def _on_miss(self, port: Port, frame: Frame) -> None:
        packet = frame.packet
        if self.pipeline is not None:
            self.pipeline.process(port, frame)
        elif self.flood is None or not packet.dst & MULTICAST_BIT:
            port.consume(packet)
            port.record_drop(packet, "no-route")
        elif egresses := [egress for egress in self.flood.ports if egress is not port]:
            self.replicate(port, frame, egresses)
        else:
            self.ledger.delivered += 1  # the tree ends here

    def hash(self, entropy: i64) -> i64:
        """Salted and not linear, so that only switches with one salt make the same choices."""
        mixed = (entropy ^ self._hash_salt) * 0x2545F491
        mixed = ((mixed ^ mixed >> 29) & 0xFFFFFFFF) * 0x5BD1E995
        return mixed >> 32
