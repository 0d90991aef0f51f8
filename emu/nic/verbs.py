"""Verbs, synchronously: memory regions, completion queues and queue pairs. rdma_cm.py has the CM.

No call here waits. The owner hears of completions by a callback, and waits in its own way.
"""

import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from emu.nic.nic import Nic
from emu.nic.queue_pair_driver import QueuePairDriver
from protocols.randomness import Random
from protocols.transport import work
from protocols.transport.infiniband import states
from protocols.transport.infiniband.cm import Address, Connection
from protocols.transport.memory import ProtectionDomain, Region
from protocols.transport.work import Datagram, ReceiveQueue, WorkRequest
from protocols.wire import opcodes

SERVICES = {"rc": opcodes.RC, "uc": opcodes.UC, "ud": opcodes.UD}
OPERATION_NAMES = {number: name for name, number in work.OPERATIONS.items()}

_OPERATIONS = {
    "rc": set(OPERATION_NAMES),
    "uc": {work.SEND, work.WRITE, work.RECEIVE},
    "ud": {work.SEND, work.RECEIVE},
}
_LOWEST_ADDRESS = 0x5555_0000_0000
_PAGE_BYTES = 4096


def unsigned(name: str, value: int, bits: int) -> int:
    if not 0 <= operator.index(value) < 1 << bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {value}")
    return operator.index(value)


@dataclass(frozen=True, kw_only=True)
class QpAttributes:
    """What `ibv_modify_qp` sets. None leaves the scenario's own value."""

    peer: Address
    remote_qp: int = 0
    send_psn: int = 0
    receive_psn: int = 0
    priority: int
    dscp: int | None = None  # None: the usual one of its priority
    udp_port: int
    mtu: int | None = None
    max_reads: int | None = None
    qkey: int = 0
    pkey: int | None = None
    ip: bytes | None = None  # of the source GID
    ack_timeout: int | None = None
    retry_count: int | None = None
    rnr_retry: int | None = None


class Provider(Protocol):
    """Gives queue pairs their paths and the scenario's settings. A `Connector` is one."""

    random: Random
    ack_timeout: int

    def address_of(self, nic: Nic) -> Address: ...
    def draw_udp_port(self) -> int: ...
    def draw_psn(self) -> int: ...
    def connect(self, driver: QueuePairDriver, attributes: QpAttributes) -> object: ...
    def renew_sender(self, driver: QueuePairDriver, attributes: QpAttributes) -> None: ...
    def datagram(self, nic: Nic, attributes: QpAttributes) -> Datagram: ...


class WorkCompletion(NamedTuple):
    qp_number: int
    request: WorkRequest  # with its outcome filled in


class CompletionQueue:
    def __init__(self, notify: Callable[[], None] = lambda: None) -> None:
        """`notify` is called after each completion is added."""
        self._notify = notify
        self._completions = deque[WorkCompletion]()

    def add(self, completion: WorkCompletion) -> None:
        self._completions.append(completion)
        self._notify()

    def poll(self) -> WorkCompletion | None:
        return self._completions.popleft() if self._completions else None


class VerbsDevice:
    """An opened NIC. The engine's events reach the owner's callbacks by way of `dispatch`."""

    def __init__(
        self,
        nic: Nic,
        provider: Provider,
        dispatch: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self.nic = nic
        self.provider = provider
        self.dispatch = dispatch
        self.address = provider.address_of(nic)
        self._next_address = _LOWEST_ADDRESS
        self._regions = 0

    def register(self, pd: ProtectionDomain, data: bytearray, access: int) -> Region:
        """Gives the memory an address and an R_Key. `pd.deregister` undoes it."""
        region = Region(self._next_address, len(data), self.new_key(), access, data)
        self._next_address += (len(data) // _PAGE_BYTES + 2) * _PAGE_BYTES
        pd.register(region)
        return region

    def new_key(self) -> int:
        self._regions += 1
        return (self._regions << 8 | self.provider.random.below(256)) & 0xFFFFFFFF


class VerbsQp:
    """It is created in INIT."""

    def __init__(
        self,
        device: VerbsDevice,
        pd: ProtectionDomain,
        cq: CompletionQueue,
        service: str,
        priority: int,
        qkey: int = 0,
        dscp: int | None = None,
    ) -> None:
        if service not in SERVICES:
            raise ValueError(f"unknown service {service!r}; choose from {', '.join(SERVICES)}")
        qkey = unsigned("qkey", qkey, 32)
        self._device = device
        self._pd = pd
        self._cq = cq
        self._driver = device.nic.create_queue_pair(SERVICES[service], pd, self._on_completion)
        self.service = service
        self.number: int = self._driver.number
        udp_port = device.provider.draw_udp_port()
        self.first_psn = device.provider.draw_psn()
        self.attributes = QpAttributes(
            peer=device.address,
            send_psn=self.first_psn,
            priority=priority,
            dscp=dscp,
            udp_port=udp_port,
            qkey=qkey,
        )
        self.peer: Address | None = None
        # Set by RDMA CM.
        self.connection: Connection | None = None
        self.peer_data = b""

    @property
    def state(self) -> str:
        return self._driver.queue_pair.state

    def require_init(self) -> None:
        if self.state != states.INIT:
            raise states.StateError(f"this queue pair is in state {self.state}; make a new one")

    def modify_to_rts(self, peer: Address | None, **changes: Any) -> None:
        """From INIT, through RTR. UD has no peer. `changes` are fields of `QpAttributes`."""
        self.require_init()
        self.peer = peer
        self.attributes = replace(self.attributes, peer=peer or self._device.address, **changes)
        self._device.provider.connect(self._driver, self.attributes)

    def modify_sender(self, **changes: Any) -> None:
        """What libibverbs sets only between RTR and RTS. Nothing may have been sent."""
        self.attributes = replace(self.attributes, **changes)
        self._device.provider.renew_sender(self._driver, self.attributes)
        self._driver.waits_for_link = False  # the program counts on the timeout that it chose

    def modify_receiver(self, qkey: int, rnr_timer_code: int, max_peer_reads: int) -> None:
        if (context := self._driver.queue_pair.context) is not None:
            context.qkey, context.rnr_timer_code = qkey, rnr_timer_code
            context.max_peer_reads = max_peer_reads

    def modify_to_reset(self) -> None:
        """Outstanding work is flushed, and it is in INIT again."""
        self._driver.queue_pair.on_error = None
        self.modify_to_error()
        nic = self._device.nic
        self._driver = nic.reset_queue_pair(self._driver, self._pd, self._on_completion)

    def watch(self, shared: ReceiveQueue | None, on_error: Callable[[int], None]) -> None:
        """It takes its receives from `shared`. `on_error` gets the NAK that it sent, if any."""
        queue_pair = self._driver.queue_pair
        queue_pair.receives.shared = shared
        queue_pair.on_error = lambda: on_error(queue_pair.receiver.fatal_nak)

    def modify_to_error(self) -> None:
        """Flushes what is outstanding."""
        self._driver.close()

    def address_handle(self, peer: Address, remote_qp: int, **changes: Any) -> Datagram:
        """For the `datagram` of a UD SEND."""
        attributes = replace(self.attributes, peer=peer, remote_qp=remote_qp, **changes)
        return self._device.provider.datagram(self._device.nic, attributes)

    def post(self, request: WorkRequest) -> None:
        """A RECEIVE goes to the receive queue, and any other request to the send queue."""
        if request.operation not in _OPERATIONS[self.service]:
            raise ValueError(f"{self.service.upper()} has no {OPERATION_NAMES[request.operation]}")
        self._driver.post(request)

    def _on_completion(self, request: WorkRequest) -> None:
        if request.operation == work.RECEIVE:
            self._device.nic.host.match_receive(request, self._dispatch)
        else:
            self._dispatch(request)

    def _dispatch(self, request: WorkRequest) -> None:
        self._device.dispatch(partial(self._report, request))

    def _report(self, request: WorkRequest) -> None:
        nic = self._device.nic
        nic.ledger.last_progress = nic.engine.now
        self._cq.add(WorkCompletion(self.number, request))
