"""Takes each MAD from a tool, runs the model until it has arrived, and hands over the answer."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from emu.fabric.addresses import guid_of
from emu.fabric.device import Device
from emu.management.controller_setup import controller_config
from emu.management.firmware.node import Firmware, Nameplate
from emu.network import Network
from emu.runners.tools.installation import find_library, search_path
from emu.runners.tools.own_manager import OwnManager
from emu.runners.tools.umad import Client, UmadServer
from emu.scenario.load.errors import unknown
from emu.scenario.scenario import Scenario
from protocols.wire.infiniband.datagram import Datagram
from topologies.graph import Details, End, IbAddress, Topology


def nameplates(topology: Topology, network: Network) -> dict[Device, Nameplate]:
    """A topology file's GUIDs are kept if they all differ. OpenSM's routes follow their order."""
    devices = [*(nic for nics in network.hosts.values() for nic in nics), *network.switches]
    guids = {device: _guids_in_file(topology, device) for device in devices}
    if any(len(set(column)) < len(devices) for column in zip(*guids.values(), strict=True)):
        guids = {device: (guid_of(device),) * 2 for device in devices}
    plates = {}
    for device in devices:
        name = device.name
        if len(network.hosts.get(name, [])) > 1:
            name += f" HCA-{device.ports[0].number}"
        plates[device] = Nameplate(name, *guids[device])
    return plates


def _guids_in_file(topology: Topology, device: Device) -> tuple[int, int]:
    """Of the node and its port. Each of a host's several ports is an adapter of its own."""
    name, is_switch = device.name, topology.is_switch(device.name)
    port = topology.addresses.get(
        End(name, 0 if is_switch else device.ports[0].number), IbAddress()
    )
    is_whole = is_switch or len(topology.ends(name)) == 1
    node = topology.details.get(name, Details()).guid if is_whole else None
    return node or port.guid or guid_of(device), port.guid or node or guid_of(device)


HOST_VARIABLE = "SIM_HOST"
POLL_S = 0.02
_HOST_NAME_LIMIT = 31
# As the kernel does, the top of a transaction's number says which process asked.
_CLIENT_BITS = slice(8, 10)


class Bridge:
    def __init__(self, scenario: Scenario, network: Network) -> None:
        self._library = find_library()
        self._engine = network.engine
        config = controller_config(scenario)
        self._timeout = config.response_timeout
        plates = nameplates(scenario.topology, network)
        self.nodes = {device: Firmware(device, plate) for device, plate in plates.items()}
        self._hosts = {name: self.nodes[nics[0]] for name, nics in network.hosts.items()}
        self._host_names = list(self._hosts)
        for nic in (nic for nics in network.hosts.values() for nic in nics):
            self._hosts[nic.ports[0].label()] = self.nodes[nic]
            self.nodes[nic].to_host = self._to_host
        self._first = self._hosts[self._host_names[0]]
        self._first.attributes.runs_manager = True
        self._own_manager: OwnManager | None = OwnManager(network, config, [*self.nodes.values()])
        self.managers: dict[Firmware, Client] = {}
        self._has_arrived = False
        self._folder = TemporaryDirectory(prefix="rdmalab-tools-")
        self.folder = Path(self._folder.name)
        self.server = UmadServer(self._find_host, self._on_manager)

    def environment(self, host: str | None = None) -> dict[str, str]:
        """The variables that attach a process to `host`, or by default to the first host."""
        # With either of these, the library would look for a server elsewhere, or claim a role.
        unwanted = ("IBSIM_SERVER_NAME", "SIM_SET_ISSM")
        inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
        return inherited | {
            "LD_PRELOAD": f"{self._library} {inherited.get('LD_PRELOAD', '')}".strip(),
            "IBSIM_SOCKNAME": self.server.name,
            HOST_VARIABLE: (host or self._host_names[0])[:_HOST_NAME_LIMIT],
            "OSM_CACHE_DIR": str(self.folder),
            "OSM_TMP_DIR": str(self.folder),
            "PATH": search_path(),
        }

    @contextmanager
    def opened(self) -> Iterator[None]:
        """While it is open, nodes carry tools' MADs and no workload may start."""
        for node in self.nodes.values():
            node.install()
        try:
            yield
        finally:
            for node in self.nodes.values():
                node.remove()

    def serve(self) -> bool:
        """False if no MAD came for a moment."""
        has_served = False
        for client, datagram in self.server.receive(POLL_S):
            self._carry(client, datagram)
            has_served = True
        return has_served

    def close(self) -> None:
        self.server.close()
        self._folder.cleanup()

    def _carry(self, client: Client, datagram: Datagram) -> None:
        if not datagram.is_response:
            datagram.mad[_CLIENT_BITS] = (client.number & 0xFFFF).to_bytes(2)
            client.awaited.add(datagram.transaction)
        self._has_arrived, deadline = False, self._engine.now + self._timeout
        client.node.send(Datagram(datagram.slid, datagram.dlid, datagram.mad.copy()))
        while not self._has_arrived and self._engine.next_time() <= deadline:
            self._engine.run_through(self._engine.next_time())
        if not (self._has_arrived or datagram.is_response):
            client.awaited.discard(datagram.transaction)
            client.deliver(datagram, timed_out=True)

    def _to_host(self, node: Firmware, datagram: Datagram) -> bool:
        if datagram.is_response:
            clients = self.server.clients.values()
            client = next((each for each in clients if datagram.transaction in each.awaited), None)
            if client is None or client.node is not node:
                return False
            client.awaited.remove(datagram.transaction)
        elif node in self.managers:
            client = self.managers[node]
        elif node is self._first and self._own_manager:
            node.send(self._own_manager.answer(datagram))
            return True
        else:
            return False
        client.deliver(datagram)
        self._has_arrived = True
        return True

    def _on_manager(self, client: Client, is_manager: bool) -> None:
        """Once another subnet manager appears, ours stops for the rest of the run."""
        if is_manager:
            self._own_manager, self.managers[client.node] = None, client
        elif self.managers.get(client.node) is client:
            del self.managers[client.node]
        for node in (self._first, client.node) if self._own_manager is None else ():
            node.attributes.runs_manager = node in self.managers

    def _find_host(self, name: str) -> Firmware | None:
        for whole, node in self._hosts.items():
            if not name or whole[:_HOST_NAME_LIMIT] == name:
                return node
        print(f"error: {unknown(HOST_VARIABLE, 'host', name, self._host_names)}", file=sys.stderr)
        return None
