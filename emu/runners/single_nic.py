"""One emulated NIC and its queue pair, with no fabric: the caller is the wire and the peer.

    bench = NicBench(resolve(document, needs_workload=False), local_qp=0x11, remote_qp=0x22)
    bench.inject(frame)                  # bytes, as they would come off the wire
    bench.post(WorkRequest(SEND, 100))
    bench.run_until(bench.now + delay)   # picoseconds
    bench.sent                           # [(first bit, bytes), ...]; the caller may empty it
    bench.completed                      # [(time, WorkRequest), ...]; likewise

Of the scenario, it uses [fabric], [nic], [dcqcn] and the link rate. The link has no delay, and
the far end gives InfiniBand all the credit that it wants.
"""

from emu.engine.events import Engine
from emu.fabric.addresses import NIC_ADDRESS_BASE, ip_of
from emu.fabric.device import Device, Ledger
from emu.fabric.ethernet_port import EthernetPort
from emu.fabric.frame import Frame
from emu.fabric.hooks import Tap
from emu.fabric.port import Port
from emu.fabric.timing import LinkTiming
from emu.nic.host_interface import HostCosts
from emu.nic.nic import Nic
from emu.nic.verbs import CompletionQueue, VerbsDevice, VerbsQp
from emu.scenario.scenario import Scenario
from emu.transports.connections import Connector
from protocols.transport.infiniband.cm import Address
from protocols.transport.memory import ProtectionDomain, Region
from protocols.transport.work import WorkRequest
from protocols.wire.codec import decode_received
from protocols.wire.packet import LINK_CONTROL, MANAGEMENT

_UDP_PORT = 0xC000


class _Recording(Tap):
    def __init__(self, sent: list[tuple[int, bytes]]) -> None:
        self._sent = sent

    def record(self, first_bit: int, data: bytes, length: int, outbound: bool) -> None:
        if outbound:
            self._sent.append((first_bit, data))


class NicBench:
    """`local` and `peer` are the two ends' addresses: LIDs 1 and 2, or those of h0 and h1.

    `host=2` swaps them. Register regions in `memory`. `qp` has the state, and `drops`
    counts by cause.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        local_qp: int,
        remote_qp: int,
        send_psn: int = 0,
        receive_psn: int = 0,
        service: str = "rc",
        host: int = 1,
    ) -> None:
        tables = scenario.tables
        self._infiniband = scenario.mechanisms.infiniband
        self._engine, self._ledger = Engine(tables.seed), Ledger()
        self.sent: list[tuple[int, bytes]] = []
        self.completed: list[tuple[int, WorkRequest]] = []
        self.memory = ProtectionDomain()

        nic, far_end = (
            Nic(
                self._engine,
                self._ledger,
                name,
                NIC_ADDRESS_BASE + number,
                first_qp_number=local_qp,
                host_costs=HostCosts(tables.nic.send_latency, tables.nic.receive_latency),
            )
            for number, name in ((host, "nic"), (3 - host, "peer"))
        )
        self._port, far_port = (self._add_port(scenario, device) for device in (nic, far_end))
        self._port.peer, far_port.peer = far_port, self._port
        self._port.add_hook(_Recording(self.sent))

        base = 0 if self._infiniband else NIC_ADDRESS_BASE
        nic.address = base + host
        self.nic = nic
        device = VerbsDevice(nic, Connector(scenario))
        self.local = device.address
        self.peer = Address(base + 3 - host, ip_of(far_end.identity, tables.fabric.ip_version))
        self._cq = CompletionQueue(self._drain_completions)
        self.qp = VerbsQp(device, self.memory, self._cq, service, scenario.default_priority)
        self.qp.modify_to_rts(
            self.peer,
            remote_qp=remote_qp,
            send_psn=send_psn,
            receive_psn=receive_psn,
            udp_port=_UDP_PORT,
        )

    @property
    def now(self) -> int:
        return self._engine.now

    @property
    def drops(self) -> dict[str, int]:
        return {key[-1]: count for key, count in self._ledger.drops.items() if key[0] == "nic"}

    def next_event(self) -> int:
        """When the NIC may next do something unprompted; NEVER if it will not."""
        return self._engine.next_time()

    def run_until(self, time: int) -> None:
        self._engine.run_through(time)

    def register(self, region: Region) -> None:
        self.memory.register(region)

    def post(self, request: WorkRequest) -> None:
        self.qp.post(request)
        self.run_until(self.now)

    def inject(self, data: bytes) -> None:
        """The frame's last bit arrives now."""
        packet = decode_received(data, self._infiniband)
        if not (self._infiniband and packet.kind in (LINK_CONTROL, MANAGEMENT)):
            self._port.receive(Frame(packet))
        self.run_until(self.now)

    def _drain_completions(self) -> None:
        while completion := self._cq.poll():
            self.completed.append((self.now, completion.request))

    def _add_port(self, scenario: Scenario, device: Device) -> Port:
        timing = LinkTiming(
            self._engine,
            rate_bps=scenario.tables.topology.rate,
            delay=0,
            overhead_bytes=scenario.overhead_bytes,
            receiver_latency=0,
            cut_through=False,
        )
        # A port that is never paused sends freely, which serves for InfiniBand too.
        device.ports.append(EthernetPort(device, 1, timing))
        return device.ports[0]
