"""The subnet manager's transport: it sends each step's requests as SMPs, and retries them."""

from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from controller.messages import Attached, Input, Output, PacketIn, PacketOut, PortChanged, Reply
from controller.routing_policy import RoutingPolicy
from controller.subnet.administrator import Administrator
from controller.subnet.discovery import Responses, SmpRequest
from controller.subnet.plan import SubnetPlan
from controller.subnet.policy import SubnetPolicy
from controller.subnet.sweep import Sweeper
from protocols.wire.infiniband.administration import PathMessage
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.link import decode_infiniband, encode_local_packet
from protocols.wire.infiniband.mad import Status
from protocols.wire.infiniband.traps import LinkTrap, read_trap, trap_packet
from protocols.wire.packet import DEFAULT_PKEY, Packet, RdmaPacket

# VL 15 has no flow control, so a manager keeps few SMPs on the wire. These are OpenSM's defaults.
_WINDOW = 4
_RETRIES = 3


@dataclass
class _Transaction:
    index: int
    request: SmpRequest
    attempts: int = 0
    deadline: int = 0


class SubnetManager:
    def __init__(self, response_timeout: int, routing: RoutingPolicy, policy: SubnetPolicy) -> None:
        self._response_timeout = response_timeout
        self._sweeper = Sweeper(routing, policy)
        self._steps = self._sweeper.sweep()
        self._attachment = (0, 0)
        self._waiting: deque[_Transaction] = deque()
        self._outstanding: dict[int, _Transaction] = {}
        self._transaction_ids = count(1)
        self._responses: Responses = []
        self._failures: Counter[str] = Counter()
        self._administrator: Administrator | None = None
        self._is_sweep_due = False
        self._computing_until = 0
        self._last_traps: dict[int, int] = {}  # the transaction, by switch's LID

    @property
    def plan(self) -> SubnetPlan | None:
        """None until the subnet is up."""
        return self._sweeper.plan

    def adopt(self, attachment: Attached, plan: SubnetPlan) -> None:
        """Take over a subnet that is already as the plan says."""
        self._attachment = (attachment.datapath, min(attachment.ports))
        self._steps.close()
        self._sweeper.adopt(plan)
        self._administrator = Administrator(plan)

    def handle(self, now: int, event: Input) -> Reply:
        outputs: list[Output] = []
        if isinstance(event, Attached):
            self._attachment = (event.datapath, min(event.ports))
            self._begin(next(self._steps), now)
        elif isinstance(event, PacketIn):
            packet = decode_infiniband(event.data)
            self._on_response(packet)
            outputs += self._on_path_query(packet)
            if trap := read_trap(packet):
                outputs.append(self._on_trap(trap))
        elif isinstance(event, PortChanged):
            self._is_sweep_due |= event.is_up
        else:
            self._on_deadline(now)

        warnings: list[str] = []
        while not self._waiting and not self._outstanding:
            if now < self._computing_until:
                return Reply(outputs, self._computing_until, warnings)
            try:
                self._begin(self._steps.send(self._responses), now)
            except StopIteration as end:
                warnings += self._take_warnings()
                if plan := end.value:
                    self._administrator = Administrator(plan)
                    warnings += filter(None, [plan.routes.note])
                if not self._is_sweep_due:
                    return Reply(outputs, None, warnings)
                self._is_sweep_due, self._steps = False, self._sweeper.sweep()
                self._begin(next(self._steps), now)
        while self._waiting and len(self._outstanding) < _WINDOW:
            outputs.append(self._send(self._waiting.popleft(), now))
        return Reply(outputs, min(entry.deadline for entry in self._outstanding.values()), warnings)

    def _on_trap(self, trap: LinkTrap) -> PacketOut:
        """A switch repeats its trap until it gets the TrapRepress. A repeat starts no sweep."""
        self._is_sweep_due |= self._last_traps.get(trap.switch_lid) != trap.transaction
        self._last_traps[trap.switch_lid] = trap.transaction
        repress = trap_packet(trap._replace(is_repress=True))
        return PacketOut(*self._attachment, encode_local_packet(repress))

    def _begin(self, requests: list[SmpRequest] | int, now: int) -> None:
        if isinstance(requests, int):
            self._computing_until, requests = now + requests, []
        self._responses = [None] * len(requests)
        self._waiting.extend(_Transaction(index, request) for index, request in enumerate(requests))

    def _send(self, transaction: _Transaction, now: int) -> PacketOut:
        route, attribute, modifier, value = transaction.request
        smp = Datagram.directed(
            bytes(route), attribute, modifier, value, next(self._transaction_ids)
        )
        transaction.attempts += 1
        transaction.deadline = now + self._response_timeout
        self._outstanding[smp.transaction] = transaction
        return PacketOut(*self._attachment, encode_local_packet(smp.to_packet()))

    def _on_path_query(self, packet: Packet) -> list[Output]:
        query = PathMessage.from_packet(packet)
        if query is None or self._administrator is None:
            return []
        assert isinstance(packet, RdmaPacket)
        answer = self._administrator.answer(query)
        response = answer.to_packet(packet.dst, packet.path.src, DEFAULT_PKEY)
        return [PacketOut(*self._attachment, encode_local_packet(response))]

    def _on_response(self, packet: Packet) -> None:
        smp = Datagram.directed_in(packet)
        if smp is None or smp.transaction not in self._outstanding:
            return
        transaction = self._outstanding.pop(smp.transaction)
        if smp.status == Status.OK:
            self._responses[transaction.index] = smp.data
        else:
            self._failures[transaction.request.attribute.name] += 1

    def _on_deadline(self, now: int) -> None:
        for identifier, transaction in list(self._outstanding.items()):
            if transaction.deadline > now:
                continue
            if self._is_sweep_due and self.plan:  # its route may have failed: start again
                self._outstanding.clear()
                self._waiting.clear()
                self._steps.close()
                return
            del self._outstanding[identifier]
            if transaction.attempts <= _RETRIES:
                self._waiting.appendleft(transaction)
            else:
                self._failures[transaction.request.attribute.name] += 1

    def _take_warnings(self) -> list[str]:
        failures, self._failures = self._failures, Counter()
        return [
            f"the subnet manager gave up on {number} {attribute} SMPs"
            for attribute, number in failures.items()
        ]
