"""The links for which connections compete. Where packets spray, parallel ones count as one."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Set
from typing import NamedTuple

from emu.fabric.device import Device
from emu.fabric.port import Port
from emu.fabric.switch import Switch
from emu.network import Network
from emu.nic.nic import Nic
from emu.workloads.fast_forward.paths import Ends, trace

TIERS = FIRST, BETWEEN, LAST = range(3)
NEARLY_FULL = 0.85
_OVERLOAD = 1.02
_FEW_PORTS = 64


class Link:
    def __init__(self, ports: list[Port], usual_delays: Mapping[Port, int]) -> None:
        is_first, is_last = (isinstance(end.device, Nic) for end in ports[0].ends())
        working = [port for port in ports if port.active] or ports
        rates = frozenset(port.timing.rate_bps for port in working)
        self.ports = ports
        self.tier = FIRST if is_first else LAST if is_last else BETWEEN
        # What shares it then waits unevenly, which a trial's few connections show only roughly.
        self.is_uneven = len(ports) == 1 or len(rates) > 1
        # A switch can shun a slow cable of its own, but not one that is further on.
        can_shun = len(rates) > 1 and len({port.device for port in working}) == 1
        evenly = len(working) * min(rates)
        self.rate_bps = sum(port.timing.rate_bps for port in working) if can_shun else evenly
        self.delay = int(ports[0].timing.delay)
        # A fault has lengthened it by so much, which its credits and windows were not sized for.
        self.stretch = max(it.timing.delay - usual_delays.get(it, it.timing.delay) for it in ports)
        self.grade = (self.tier, len(working), rates, can_shun)
        # Spraying is uneven, so a few links queue before they are full.
        full = NEARLY_FULL if 1 < len(ports) <= _FEW_PORTS else _OVERLOAD
        self.crowded_above = full * evenly / self.rate_bps
        self.loads: dict[Hashable, float] = {}  # by the footprints that are running
        self.crowding = 0  # numbers the load and who makes it, and grows with the load


class Way(NamedTuple):
    links: dict[Link, float]  # with their shares of its bytes
    hops: int
    is_broken: bool


class Links:
    """Of the fabric as it is routed now."""

    def __init__(
        self, network: Network, bundles: bool, usual_delays: Mapping[Port, int], doomed: Set[Port]
    ) -> None:
        """Only a fabric with faults has `usual_delays`. `doomed` ports are about to fail."""
        self.bundles = bundles
        self._doomed = doomed
        self._links: dict[Hashable, Link] = {}
        self._ways: dict[Ends, Way] = {}
        self._peers = _stand_ins(network) if bundles else {}
        self._usual_delays = usual_delays
        self._parallel = defaultdict[Hashable, list[Port]](list)
        for switch in self._peers:
            for port in switch.ports:
                self._parallel[self._bundle_of(port)].append(port)

    def way(self, ends: Ends) -> Way:
        if ends not in self._ways:
            path = trace(ends, {} if self._usual_delays else self._peers, self._doomed)
            links = defaultdict[Link, float](float)
            for port, share in path.shares.items():
                links[self._link_of(port)] += share
            self._ways[ends] = Way(dict(links), path.hops, path.is_broken)
        return self._ways[ends]

    def _link_of(self, port: Port) -> Link:
        bundle = self._bundle_of(port)
        if bundle not in self._links:
            self._links[bundle] = Link(self._parallel.get(bundle, [port]), self._usual_delays)
        return self._links[bundle]

    def _bundle_of(self, port: Port) -> Hashable:
        near, far = self._peers.get(port.device), self._peers.get(port.ends()[1].device)
        return (near, far) if near and far else port


def _stand_ins(network: Network) -> dict[Device, Switch]:
    """One switch for all that are above the same ones, as a pod's spines are. A leaf is its own."""
    ports = [nic.port() for nics in network.hosts.values() for nic in nics]
    stand_ins: dict[Device, Switch] = {}
    tier = [[switch] for switch in _beyond(ports, stand_ins)]
    while tier:
        stand_ins |= {switch: alike[0] for alike in tier for switch in alike}
        above: dict[Switch, list[Switch]] = {}
        for alike in tier:
            found = _beyond([port for switch in alike for port in switch.ports], stand_ins)
            joined = {id(above[each]): above[each] for each in found if each in above}
            merged = list(dict.fromkeys(sum(joined.values(), []) + found))  # noqa: RUF017
            above |= dict.fromkeys(merged, merged)
        tier = list({id(alike): alike for alike in above.values()}.values())
    return stand_ins


def _beyond(ports: list[Port], known: dict[Device, Switch]) -> list[Switch]:
    devices = dict.fromkeys(port.ends()[1].device for port in ports)
    return [each for each in devices if isinstance(each, Switch) and each not in known]
