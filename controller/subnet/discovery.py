"""Finds the nodes and links of a subnet by directed-route SMPs.

Each step of the subnet manager is a generator, which yields requests and is sent the responses.
"""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from controller.subnet.plan import DiscoveredSubnet
from protocols.wire.infiniband.mad import (
    LARGEST_MTU,
    MAX_HOPS,
    Attribute,
    NodeInfo,
    NodeType,
    PortInfo,
    PortState,
    SwitchInfo,
)

Route = tuple[int, ...]  # the port to leave by at each hop
End = tuple[int, int]  # a GUID and a port
_Links = defaultdict[int, dict[int, End]]  # by GUID and port, the far end


class SmpRequest(NamedTuple):
    route: Route
    attribute: Attribute
    modifier: int = 0
    value: bytes | None = None  # a Set if given, else a Get


Responses = list[bytes | None]  # in the order of the requests; None where one failed
Outcome = TypeVar("Outcome")
Step = Generator[list[SmpRequest] | int, Responses, Outcome]  # a number is time to spend computing


class Discovery:
    """Breadth first, so that no directed route crosses a dead link.

    It reads the ports of new nodes, and of switches that report PortStateChange. In the first
    sweep every node is new. Nothing fails during that one, so it asks for nothing twice.
    """

    def __init__(self, known: DiscoveredSubnet | None, changed: set[int]) -> None:
        """`changed` holds the nodes to read in any case, and gains those found to have changed."""
        self._is_first = known is None
        known = known or DiscoveredSubnet(manager=0)
        self._changed = changed
        self._known = {*known.switches, *known.adapters}
        self._switches = set(known.switches)
        self._old_links = _links_of(known)
        self._links: _Links = defaultdict(dict)
        self._nodes: dict[int, NodeInfo] = {}
        self.subnet = DiscoveredSubnet(known.manager, mtus=dict(known.mtus))
        self.routes: dict[int, Route] = {}
        # By GUID and number: the ports that were read, and are not down.
        self.ports: defaultdict[int, dict[int, PortInfo]] = defaultdict(dict)

    @property
    def new_nodes(self) -> list[int]:
        """Those that the last sweep did not reach."""
        return sorted(self.routes.keys() - self._known)

    def run(self) -> Step[None]:
        (response,) = yield [SmpRequest((), Attribute.NodeInfo)]
        if response is None:
            return
        own = NodeInfo.unpack(response)
        self.subnet.manager, self.subnet.adapters = own.guid, [own.guid]
        self._nodes[own.guid], self.routes[own.guid] = own, ()
        level = [own.guid]
        while level:
            yield from self._poll(level)
            unread = [guid for guid in level if guid in self._changed or not self.routes[guid]]
            yield from self._read_ports(unread)
            self._keep_links(level, set(unread))
            yield from self._probe(unread)
            level = [peer for guid in level for peer in self._follow_links(guid)]

    def _poll(self, nodes: list[int]) -> Step[None]:
        """PortStateChange is cleared before the ports are read, so that no change is missed."""
        # The descriptions are unused. They name each node for whoever reads the capture.
        unnamed = nodes if self._is_first else []
        switches = [guid for guid in nodes if guid in self._switches]
        responses = yield [
            *(SmpRequest(self.routes[guid], Attribute.NodeDescription) for guid in unnamed),
            *(SmpRequest(self.routes[guid], Attribute.SwitchInfo) for guid in switches),
        ]
        clearings = []
        for guid, response in zip(switches, responses[len(unnamed) :], strict=True):
            if response is None:
                self._old_links[guid] = {}
            elif (info := SwitchInfo.unpack(response)).port_changed:
                self._changed.add(guid)
                value = replace(info, table_capacity=0).pack()
                clearings.append(SmpRequest(self.routes[guid], Attribute.SwitchInfo, 0, value))
        yield clearings

    def _read_ports(self, nodes: list[int]) -> Step[None]:
        unasked = [guid for guid in nodes if guid not in self._nodes]
        responses = yield [SmpRequest(self.routes[guid], Attribute.NodeInfo) for guid in unasked]
        for guid, response in zip(unasked, responses, strict=True):
            if response is not None:
                self._nodes[guid] = NodeInfo.unpack(response)
        ends = [
            (guid, number)
            for guid in nodes
            if (info := self._nodes.get(guid))
            for number in (
                range(info.port_count + 1) if guid in self._switches else [info.local_port]
            )
        ]
        responses = yield [
            SmpRequest(self.routes[guid], Attribute.PortInfo, number) for guid, number in ends
        ]
        for (guid, number), response in zip(ends, responses, strict=True):
            if response is not None and (port := PortInfo.unpack(response)).state != PortState.DOWN:
                self.ports[guid][number] = port
                if port.mtu < LARGEST_MTU and guid in self._switches:
                    self.subnet.mtus[guid, number] = port.mtu

    def _keep_links(self, nodes: list[int], read: set[int]) -> None:
        """A port has the same peer if it stayed Active, or if its node reported no change."""
        for guid in nodes:
            for port, far in self._old_links[guid].items():
                if guid not in read or self._is_active(guid, port):
                    self._links[guid][port] = far

    def _probe(self, nodes: list[int]) -> Step[None]:
        """Sends a NodeInfo request through each port whose peer is unknown."""
        exits = [
            (guid, port)
            for guid in filter(self._can_forward, nodes)
            for port in self.ports[guid]
            if port and port not in self._links[guid]
        ]
        responses = yield [
            SmpRequest((*self.routes[guid], port), Attribute.NodeInfo) for guid, port in exits
        ]
        for (guid, port), response in zip(exits, responses, strict=True):
            if response is None:
                continue
            peer = NodeInfo.unpack(response)
            self._links[guid][port] = (peer.guid, peer.local_port)
            if self._is_first:
                self._links[peer.guid][peer.local_port] = (guid, port)
                self._nodes.setdefault(peer.guid, peer)
            if peer.node_type == NodeType.SWITCH:
                self._switches.add(peer.guid)
            if peer.guid not in self._known or not self._is_active(guid, port):
                self._changed.add(peer.guid)

    def _is_active(self, guid: int, port: int) -> bool:
        return port in self.ports[guid] and self.ports[guid][port].state == PortState.ACTIVE

    def _can_forward(self, guid: int) -> bool:
        route = self.routes[guid]
        return (guid in self._switches or not route) and len(route) < MAX_HOPS

    def _follow_links(self, guid: int) -> list[int]:
        """Adds a node's links to the subnet, and returns the nodes first reached by them."""
        subnet, reached = self.subnet, []
        for port, (peer, far) in (
            sorted(self._links[guid].items()) if self._can_forward(guid) else ()
        ):
            if guid in self._switches and peer in self._switches:
                subnet.graph.add_link(guid, port, peer, far)
            elif guid in self._switches:
                subnet.graph.add_endpoint(peer, guid, port)
            if peer not in self.routes:
                self.routes[peer] = (*self.routes[guid], port)
                (subnet.switches if peer in self._switches else subnet.adapters).append(peer)
                reached.append(peer)
        return reached


def _links_of(subnet: DiscoveredSubnet) -> _Links:
    links: _Links = defaultdict(dict)
    for (switch, port), far in subnet.graph.far_ports.items():
        links[switch][port] = (subnet.graph.neighbours[switch][port], far)
    for switch, attached in subnet.graph.endpoints.items():
        for adapter, port in attached.items():
            links[switch][port], links[adapter][1] = (adapter, 1), (switch, port)
    return links
