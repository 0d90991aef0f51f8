"""Carries one job's messages between GPUs: over the link inside a host, or over the fabric."""

from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import i64, mypyc_attr

from emu.engine.events import Appointment, Engine
from emu.engine.prefetch import prefetch_large
from emu.network import Network
from emu.nic.driver import Driver, prefetch_driver
from emu.scenario.tables.placement import Gpu, Placed
from emu.scenario.tables.transfers import priority_of
from emu.transports.connections import ConnectionRequest, Connector
from emu.transports.transport import transport_of
from emu.workloads.process import Processes, Signal
from emu.workloads.skipping import Feed, Skipper
from emu.workloads.usage import Usage
from protocols.clock import transmission_time
from protocols.transport.work import FLUSHED, MAX_MESSAGE_BYTES, RECEIVE, SEND, WorkRequest
from topologies.graph import End

Arrival = Callable[[bytes | None], None]

_NO_SIZE: Final = -1


class HostLink:
    """One GPU's way to the others of its host."""

    def __init__(self, rate: int, latency: i64) -> None:
        self.rate = rate
        self.latency = latency
        self._free_at: i64 = 0
        self._last_size: i64 = _NO_SIZE
        self._last_time: i64 = 0

    def cross(self, size: i64, now: i64) -> i64:
        """When a message that is sent now arrives."""
        if size != self._last_size:
            self._last_size, self._last_time = size, transmission_time(size, self.rate)
        self._free_at = max(self._free_at, now) + self._last_time
        return self._free_at + self.latency


class Route:
    """From one GPU to another. Its connections open when the first message needs them."""

    def __init__(
        self, links: "Interconnect", src: Gpu, dst: Gpu, channel: int, host_link: HostLink | None
    ) -> None:
        self.links: Final = links
        self.engine: Final = links.engine
        self.host_link: Final = host_link  # if a message crosses that first
        self.crosses_fabric = src.host != dst.host
        self.only_stripe: Stripe | None = None  # of `stripes`, if it has just one
        self.src = src
        self.dst = dst
        self.channel = channel
        self.rails: list[int] = links.rails_of(dst)
        self.stripes: list[Stripe] = []
        self.turn: i64 = 0
        self.is_pinned = False  # to one rail
        self.sent_bytes: i64 = 0  # counted on an idle fabric alone


class Message(Appointment):
    """As an event, it is the end of its way over a host's link."""

    def __init__(self, route: Route, size: i64, data: bytes | None) -> None:
        super().__init__(route.engine)
        self.route = route
        self.size = size
        self.data = data
        self.parts_left: i64 = 0
        self.received: list[WorkRequest] | None = None  # where the packets hold its data

    def arrive(self) -> None:
        raise NotImplementedError

    def fire(self) -> None:
        if self.route.crosses_fabric:
            self.route.links.cross_fabric(self)
        else:
            self.arrive()

    def on_part(self) -> None:
        self.parts_left -= 1
        if not self.parts_left:
            if self.received is not None:
                self.data = b"".join([each.data or b"" for each in self.received])
            self.arrive()


class CallbackMessage(Message):
    def __init__(self, route: Route, size: i64, data: bytes | None, on_arrival: Arrival) -> None:
        super().__init__(route, size, data)
        self._on_arrival = on_arrival

    def arrive(self) -> None:
        self._on_arrival(self.data)


class _Part:
    """The share of a message that one NIC sends."""

    def __init__(self, message: Message, usage: Usage, size: i64) -> None:
        self._message: Final = message
        self._usage: Final = usage
        self._size = size
        self.later: _Part | None = None

    def arrive(self) -> None:
        self._usage.end(self._message.engine.now, self._size)
        self._message.on_part()


class Stripe:
    """One of a route's connections, and the parts that are on their way over it, in order."""

    def __init__(self, route: Route, rail: int, number: int) -> None:
        links, src, dst = route.links, route.src, route.dst
        nics = links.network.hosts[src.host]
        self._links = links
        self._hosts = (src.host, dst.host)
        self._first: _Part | None = None
        self._last: _Part | None = None
        self._usage: Final = links.usage_of(src.host, rail % len(nics))
        self._target = links.end_of(dst.host, rail)
        name = f"{links.job.key} {src.host} {src.slot} {dst.host} {dst.slot} {route.channel}"
        request = ConnectionRequest(
            near=self._usage.nic,
            far=links.network.hosts[dst.host][rail],
            priority=links.priority,
            dscp=links.job.table.dscp,
            on_local=self._on_sent,
            on_remote=self._on_received,
            owner=(links.job.key, src, dst, route.channel),
            name=f"{name} {rail} {number}" if links.hashes_by_name else "",
            label=links.job.table.label,
        )
        connection = links.connector.open(request)
        self.local: Final[Driver] = connection.local
        self.remote: Final[Driver] = connection.remote
        self._usage.drivers.append(self.local)
        self.backlog: Feed | None = None
        if links.fast_forward is not None:
            self.backlog = links.fast_forward.backlog(connection, self._post, self._on_part)
            self._usage.backlogs.append(self.backlog)

    def send(self, message: Message, offset: i64, size: i64) -> None:
        if message.engine.prefetches:
            prefetch_driver(id(self.local))
            prefetch_driver(id(self.remote))
            self._usage.prefetch()
            self.local.prefetch()
        part = _Part(message, self._usage, size)
        if self._last is None:
            self._first = part
        else:
            self._last.later = part
        self._last = part
        self._usage.begin(message.engine.now, self._target, size, self.local)
        if self.backlog is not None:
            self.backlog.add(size)
        elif message.received is None or message.data is None:
            self._post(size)
        else:
            send, receive = WorkRequest(SEND, size), WorkRequest(RECEIVE, size)
            send.data, receive.data = bytearray(message.data[offset : offset + size]), bytearray()
            message.received.append(receive)
            self.remote.post(receive)
            self.local.post(send)

    def _post(self, size: i64) -> None:
        self.remote.post(WorkRequest(RECEIVE, size))
        self.local.post(WorkRequest(SEND, size))

    def _on_sent(self, request: WorkRequest) -> None:
        if request.error is not None:
            self._links.record_error(self._hosts[0], self._hosts[1], request)
            if self.backlog is not None:
                self.backlog.close()

    def _on_received(self, request: WorkRequest) -> None:
        if request.error is not None:
            self._on_sent(request)
        elif self.backlog is None:
            if self._links.engine.prefetches:
                prefetch_large(id(self._usage))
                prefetch_driver(id(self.local))
            self._on_part()
        else:
            self.backlog.on_packets(request.length)

    def _on_part(self) -> None:
        part = self._first
        assert part is not None
        self._first, part.later = part.later, None
        if self._first is None:
            self._last = None
        part.arrive()


@mypyc_attr(allow_interpreted_subclasses=True)
class Interconnect:
    def __init__(self, job: Placed, network: Network, connector: Connector) -> None:
        self.job = job
        self.network = network
        self.connector = connector
        self.engine: Engine = network.engine
        self.processes = Processes(network.engine)
        self.usage: dict[tuple[str, int], Usage] = {}  # by host and rail
        self.switch_drivers: list[Driver] = []  # of its aggregation trees
        self.error: str | None = None
        self.hashes_by_name: bool = job.table.hashes_by_name
        self.fast_forward: Skipper | None = None
        # Takes a `Batch` and a size, if fast forward may skip them whole.
        self.run_phase: Callable[[Any, int], Signal] | None = None
        self.priority = priority_of(job.table, connector.scenario.default_priority)
        self.mtu: i64 = connector.tables.fabric.mtu
        # Other transports send only the bulk pattern, so a message's data is handed over with it.
        self._packets_hold_data = connector.scenario.transport.packets_hold_data
        self.routes: dict[tuple[object, ...], Route] = {}
        self._ends: dict[str, list[End]] = {}
        self._host_links: dict[tuple[Gpu, bool], HostLink] = {}
        times = transport_of(connector.scenario).ideal_times
        self.ideal = times(connector.scenario, with_devices=True)
        self.wire_only = times(connector.scenario, with_devices=False)

    def usage_of(self, host: str, rail: int) -> Usage:
        if (host, rail) not in self.usage:
            nic, end = self.network.hosts[host][rail], self.end_of(host, rail)
            self.usage[host, rail] = Usage(nic, end, self.ideal, self.wire_only)
        return self.usage[host, rail]

    def end_of(self, host: str, rail: int) -> End:
        if host not in self._ends:
            self._ends[host] = self.connector.scenario.topology.ends(host)
        return self._ends[host][rail]

    def rails_of(self, gpu: Gpu) -> list[int]:
        """With more NICs than GPUs, a GPU has several; with fewer, GPUs share one."""
        rails = len(self.network.hosts[gpu.host])
        return list(range(gpu.slot % rails, rails, self.job.gpus_per_host))

    def route(self, src: Gpu, dst: Gpu, channel: int = 0) -> Route:
        """As in NCCL's PXN, a message first goes to the local GPU on the receiver's rail."""
        route = self.routes.get((src, dst, channel))
        if route is None:
            rails = len(self.network.hosts[src.host])
            is_direct = src.host != dst.host and src.slot % rails == dst.slot % rails
            host_link = None if is_direct else self.host_link(src)
            route = self.routes[src, dst, channel] = Route(self, src, dst, channel, host_link)
        return route

    def rail_route(self, src: Gpu, dst: Gpu, rail: int, channel: int = 0) -> Route:
        """Between two hosts by one NIC of each, for a library that chooses it."""
        route = self.routes.get((src, dst, channel, rail))
        if route is None:
            route = self.routes[src, dst, channel, rail] = Route(self, src, dst, channel, None)
            route.rails, route.is_pinned = [rail], True
        return route

    def twin_of(self, route: Route) -> Route:
        """The same route as one of the same job's other interconnect."""
        if route.is_pinned:
            return self.rail_route(route.src, route.dst, route.rails[0], route.channel)
        return self.route(route.src, route.dst, route.channel)

    def send(
        self,
        src: Gpu,
        dst: Gpu,
        size: int,
        on_arrival: Arrival,
        channel: int = 0,
        data: bytes | None = None,
    ) -> None:
        """A transfer that stands alone. A collective gives its many messages to `carry`."""
        self.carry(CallbackMessage(self.route(src, dst, channel), size, data, on_arrival))

    def carry(self, message: Message) -> None:
        if self.error is not None:
            return
        host_link = message.route.host_link
        if host_link is None:
            self.cross_fabric(message)
        else:
            self.processes.arm(message, host_link.cross(message.size, self.engine.now))

    def cross_fabric(self, message: Message) -> None:
        """The message is striped over its route's connections, in whole packets."""
        route, size = message.route, message.size
        if message.data is not None and self._packets_hold_data:
            message.received = []
        if route.only_stripe is not None and 0 < size <= MAX_MESSAGE_BYTES:
            message.parts_left = 1
            route.only_stripe.send(message, 0, size)
            return
        stripes = route.stripes or self.open(route)
        count: i64 = len(stripes)
        stride = min(self.stride(size, count), MAX_MESSAGE_BYTES)
        offset: i64 = 0
        while offset < size:
            message.parts_left += 1
            stripes[route.turn % count].send(message, offset, min(stride, size - offset))
            route.turn += 1
            offset += stride

    def stride(self, size: i64, stripes: i64) -> i64:
        return -(-size // (self.mtu * stripes)) * self.mtu

    def open(self, route: Route) -> list[Stripe]:
        rails = route.rails * self.job.table.queue_pairs
        route.stripes = [Stripe(route, rail, number) for number, rail in enumerate(rails)]
        route.only_stripe = route.stripes[0] if len(rails) == 1 else None
        return route.stripes

    def cpu_time(self) -> int:
        """A SEND and a RECEIVE for each message, and any work in the hosts' kernels."""
        posting = sum(usage.nic.host.cpu_time(2 * usage.messages) for usage in self.usage.values())
        stripes = [stripe for route in self.routes.values() for stripe in route.stripes]
        return posting + sum(each.local.cpu_time() + each.remote.cpu_time() for each in stripes)

    def record_error(self, src: str, dst: str, request: WorkRequest) -> None:
        if request.error and request.error != FLUSHED and not self.error:
            self.error = f"{request.error} from {src} to {dst}"

    def host_link(self, gpu: Gpu, inwards: bool = False) -> HostLink:
        if (gpu, inwards) not in self._host_links:
            table = self.job.table
            self._host_links[gpu, inwards] = HostLink(table.host_link_rate, table.host_link_latency)
        return self._host_links[gpu, inwards]


class IdleInterconnect(Interconnect):
    """The same links on an idle fabric, with a clock of their own and no packets."""

    def __init__(self, job: Placed, real: Interconnect) -> None:
        super().__init__(job, real.network, real.connector)
        self.engine = Engine(0)
        self.processes = Processes(self.engine)
        self.ideal, self.wire_only = real.ideal, real.wire_only  # with what they worked out
        self._ways: dict[Route, list[tuple[Usage, End]]] = {}

    def cross_fabric(self, message: Message) -> None:
        route, size = message.route, message.size
        route.sent_bytes += size
        ways = self._ways.get(route)
        if ways is None:
            src, dst, nics = route.src.host, route.dst.host, len(self.network.hosts[route.src.host])
            ways = self._ways[route] = [
                (self.usage_of(src, rail % nics), self.end_of(dst, rail)) for rail in route.rails
            ]
        stride = self.stride(size, len(ways))
        for usage, target in ways:
            length = min(stride, size - message.parts_left * stride)
            if length > 0:
                message.parts_left += 1
                due = usage.begin(self.engine.now, target, length)
                self.engine.call_at(due, _Part(message, usage, length).arrive)
