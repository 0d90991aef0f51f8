"""The `withhold` fault: a controller some of whose messages are never sent."""

from typing import Literal

from msgspec import Struct

from controller import messages
from protocols.wire.ethernet.lldp import Advertisement
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.link import decode_infiniband
from protocols.wire.infiniband.mad import Attribute
from protocols.wire.infiniband.traps import read_trap

MessageKind = Literal[
    "flow",
    "group",
    "lldp",
    "smp",
    "path-record",
    "buffer-policy",
    "pfc-policy",
    "ecn-policy",
    "trim-policy",
    "ets-policy",
    "dscp-policy",
    "adaptive-policy",
    "table-policy",
]

MESSAGE_KINDS: dict[type, MessageKind] = {
    messages.FlowEntry: "flow",
    messages.Group: "group",
    messages.BufferPolicy: "buffer-policy",
    messages.PfcPolicy: "pfc-policy",
    messages.EcnPolicy: "ecn-policy",
    messages.AdaptivePolicy: "adaptive-policy",
    messages.EtsPolicy: "ets-policy",
    messages.DscpPolicy: "dscp-policy",
    messages.TrimPolicy: "trim-policy",
    messages.PoolPolicy: "table-policy",
    messages.PortPolicy: "table-policy",
}


class Withheld(Struct, frozen=True):
    message: MessageKind
    attribute: str | None = None  # of an SMP
    nth: list[int] | None = None  # among the matching messages, from 1; None: all of them


class Withholding:
    def __init__(self, controller: messages.Controller, rules: list[Withheld]) -> None:
        self._controller = controller
        self._rules = rules
        self._matches = [0] * len(rules)

    def handle(self, now: int, event: messages.Input) -> messages.Reply:
        reply = self._controller.handle(now, event)
        outputs = [output for output in reply.outputs if not self._withholds(output)]
        return messages.Reply(outputs, reply.deadline, reply.warnings)

    def _withholds(self, output: messages.Output) -> bool:
        kind, attribute = _classify(output)
        withheld = False
        for index, rule in enumerate(self._rules):
            if rule.message == kind and rule.attribute in (None, attribute):
                self._matches[index] += 1
                withheld |= rule.nth is None or self._matches[index] in rule.nth
        return withheld


def _classify(output: messages.Output) -> tuple[MessageKind, str | None]:
    if not isinstance(output, messages.PacketOut):
        return MESSAGE_KINDS[type(output)], None
    if Advertisement.unpack(output.data):
        return "lldp", None
    packet = decode_infiniband(output.data)
    if read_trap(packet):
        return "smp", "Notice"
    smp = Datagram.directed_in(packet)
    return ("smp", Attribute(smp.attribute).name) if smp else ("path-record", None)
