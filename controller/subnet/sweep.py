"""The subnet manager's sweeps: the first brings the subnet up, and later ones reroute it."""

from dataclasses import replace

from controller.routing.routes import Routes
from controller.routing_policy import RoutingPolicy
from controller.subnet.discovery import Discovery, End, Route, SmpRequest, Step
from controller.subnet.plan import (
    Setting,
    SubnetPlan,
    congestion_settings,
    group_settings,
    plan_subnet,
)
from controller.subnet.policy import SubnetPolicy
from protocols.wire.infiniband.mad import (
    LIDS_PER_BLOCK,
    LINK_LOCAL_PREFIX,
    NO_PORT,
    Attribute,
    PortInfo,
    PortState,
    SwitchInfo,
)

_NO_PORT = bytes([NO_PORT])


class Sweeper:
    """Nodes keep their LIDs. A sweep may be abandoned at any step: the next finishes its work."""

    def __init__(self, routing: RoutingPolicy, policy: SubnetPolicy) -> None:
        self._routing = routing
        self._policy = policy
        self.plan: SubnetPlan | None = None  # once the subnet is up
        self._first_routes: Routes | None = None
        self._lids: dict[int, int] = {}
        self._tables: dict[int, bytes] = {}  # as the switches are known to have them
        self._groups: dict[int, list[Setting] | None] = {}  # since bring-up; None if in doubt
        self._changed: set[int] = set()

    def adopt(self, plan: SubnetPlan) -> None:
        """The subnet has been brought up as this plan says."""
        self.plan, self._first_routes = plan, plan.routes
        self._lids, self._tables = dict(plan.lids), dict(plan.tables)

    def sweep(self) -> Step[SubnetPlan | None]:
        """Returns the new plan, if the subnet needed one."""
        before = self.plan
        found = Discovery(before.subnet if before else None, self._changed)
        yield from found.run()
        if not found.routes or (before and not self._changed):
            return None
        if before:
            yield self._routing.computing_time
        for guid in found.new_nodes:
            self._lids.setdefault(guid, len(self._lids) + 1)
        plan = plan_subnet(
            found.subnet, self._routing, self._policy, self._lids, self._first_routes
        )
        yield from self._reroute(found, before, plan) if before else self._bring_up(found, plan)
        self._changed.clear()
        return plan

    def _bring_up(self, found: Discovery, plan: SubnetPlan) -> Step[None]:
        """No traffic flows yet, so each kind of setting goes to all the nodes at once."""
        nodes = found.new_nodes
        yield [request for guid in nodes for request in _set_lid(found, plan, guid)]
        yield from self._write_tables(found, plan, [g for g in nodes if g in plan.tables])
        yield [request for guid in nodes for request in _set_policy(found, plan, guid)]
        yield [
            SmpRequest(found.routes[guid], *setting)
            for guid in nodes
            for setting in (*group_settings(plan, guid), *congestion_settings(plan, guid))
        ]
        yield from self._activate(found, [(g, port) for g in nodes for port in found.ports[g]])
        self.adopt(plan)

    def _reroute(self, found: Discovery, before: SubnetPlan, plan: SubnetPlan) -> Step[None]:
        """In this order no LFT points at an inactive link, and hosts' ports go Active last."""
        nodes, requests = found.new_nodes, []
        for guid in nodes:
            self._tables.pop(guid, None)
            self._groups[guid] = None
            requests += _set_lid(found, plan, guid) + _set_policy(found, plan, guid)
            route = found.routes[guid]
            requests += [SmpRequest(route, *each) for each in congestion_settings(plan, guid)]
        yield requests

        links = found.subnet.graph.far_ports
        ends = [(guid, port) for guid, ports in found.ports.items() for port in ports]
        for switches, ports in (
            ([guid for guid in nodes if guid in plan.tables], [e for e in ends if e in links]),
            (list(plan.tables), [end for end in ends if end not in links]),
        ):
            yield from self._write_tables(found, plan, switches)
            if self._policy.adaptive_routing:
                yield from self._write_groups(found, before, plan, switches)
            yield from self._activate(found, ports)
        self.plan = plan

    def _activate(self, found: Discovery, ends: list[End]) -> Step[None]:
        limit = self._policy.high_limit
        for state in (PortState.ARMED, PortState.ACTIVE):
            yield [
                _set_port(found.routes[guid], number, replace(port, state=state, high_limit=limit))
                for guid, number in ends
                if (port := found.ports[guid][number]).state < state
            ]

    def _write_tables(self, found: Discovery, plan: SubnetPlan, switches: list[int]) -> Step[None]:
        size = len(self._lids) + 1
        tables = {guid: plan.tables[guid].ljust(size, _NO_PORT) for guid in switches}
        writes = [
            (guid, request)
            for guid, table in tables.items()
            for request in _set_table(found.routes[guid], self._tables.get(guid, b""), table)
        ]
        for guid, _ in writes:
            self._tables.pop(guid, None)
        responses = yield [request for _, request in writes]
        failed = {
            guid for (guid, _), response in zip(writes, responses, strict=True) if response is None
        }
        self._tables.update((guid, table) for guid, table in tables.items() if guid not in failed)

    def _write_groups(
        self, found: Discovery, before: SubnetPlan, plan: SubnetPlan, switches: list[int]
    ) -> Step[None]:
        """One changed adaptive group renumbers the others, so all of that switch's are written."""
        stale = {}
        for guid in switches:
            if guid not in self._groups:
                self._groups[guid] = list(group_settings(before, guid))
            if (wanted := list(group_settings(plan, guid))) != self._groups[guid]:
                stale[guid], self._groups[guid] = wanted, None
        writes = [(guid, setting) for guid, wanted in stale.items() for setting in wanted]
        responses = yield [SmpRequest(found.routes[guid], *setting) for guid, setting in writes]
        failed = {
            guid for (guid, _), response in zip(writes, responses, strict=True) if response is None
        }
        self._groups.update((guid, wanted) for guid, wanted in stale.items() if guid not in failed)


def _set_lid(found: Discovery, plan: SubnetPlan, guid: int) -> list[SmpRequest]:
    """A switch has one LID, on port 0. `found` keeps it, since every later Set repeats it."""
    ports, requests = found.ports[guid], []
    for number in ports:
        if number == 0 or guid not in plan.tables:
            ports[number] = replace(
                ports[number],
                lid=plan.lids[guid],
                manager_lid=plan.manager_lid,
                subnet_prefix=LINK_LOCAL_PREFIX,
            )
            unchanged = replace(ports[number], state=PortState.NO_CHANGE)
            requests.append(_set_port(found.routes[guid], number, unchanged))
    return requests


def _set_policy(found: Discovery, plan: SubnetPlan, guid: int) -> list[SmpRequest]:
    settings = plan.policy.settings(guid, guid in plan.tables, [*filter(None, found.ports[guid])])
    return [SmpRequest(found.routes[guid], *setting) for setting in settings]


def _set_port(route: Route, number: int, port: PortInfo) -> SmpRequest:
    return SmpRequest(route, Attribute.PortInfo, number, port.pack())


def _set_table(route: Route, old: bytes, new: bytes) -> list[SmpRequest]:
    """Only the LFT's blocks that differ."""
    requests = []
    if len(old) != len(new):
        requests.append(
            SmpRequest(route, Attribute.SwitchInfo, 0, SwitchInfo(0, len(new) - 1).pack())
        )
    for block, first in enumerate(range(0, len(new), LIDS_PER_BLOCK)):
        ports = new[first : first + LIDS_PER_BLOCK]
        if ports != old[first : first + LIDS_PER_BLOCK]:
            value = ports.ljust(LIDS_PER_BLOCK, _NO_PORT)
            requests.append(SmpRequest(route, Attribute.LinearForwardingTable, block, value))
    return requests
