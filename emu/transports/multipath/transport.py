"""Ultra Ethernet's transport and SRD, and their tables, whose defaults follow from the idle RTT."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

from controller.messages import EcnPolicy, Policy, TrimPolicy
from emu.scenario.load.errors import ScenarioError
from emu.scenario.load.fields import Interval, Size
from emu.scenario.load.structs import Range
from emu.scenario.reader import TableReader
from emu.scenario.scenario import Scenario
from emu.scenario.tables.fabric import Fabric
from emu.scenario.tables.mechanism import Ignored, TransportTable, unless, with_algorithm
from emu.scenario.tables.provisioning import ROUGH_HEADER_BYTES
from emu.transports.ideal import IdealTimes, Runs
from emu.transports.multipath import faults
from emu.transports.transport import Transport
from protocols.clock import (
    MICROSECOND,
    SECOND,
    bytes_in,
    transmission_time,
)
from protocols.congestion.base import ACKS, MULTIPATH_ACKS
from protocols.transport import work
from protocols.wire.multipath import packets as sprayed
from protocols.wire.multipath.packets import MAX_CONTEXTS

if TYPE_CHECKING:
    from emu.transports.connections import Connection, ConnectionRequest, Connector

_LONGEST_DEFAULT = 100 * SECOND


class Spraying(TransportTable, frozen=True, kw_only=True):
    entropies: Literal[1, 2, 4, 8, 16, 32, 64, 128, 256] = 64
    base_rtt: Interval
    target_delay: Interval
    timeout: Interval
    retry_count: Annotated[int, Range(0, 1000)] = 63

    def ignored_beside(self, scenario: Scenario, algorithm: str) -> Ignored:
        """Its congestion control reads this table on the other multipath transport too."""
        ignored = with_algorithm(scenario, algorithm, "target_delay")
        unused = super().ignored_keys(scenario)
        if not ignored:
            unused = {key: unused[key] for key in unused if key not in ("base_rtt", "target_delay")}
        return ignored | unused

    def check(self, scenario: Scenario) -> None:
        kind = scenario.tables.fabric.kind
        ends = Counter(
            end
            for each in scenario.transfers
            for end in zip((each.src, each.dst), each.nics, strict=True)
        )
        for (host, _), count in ends.most_common(1):
            if count > MAX_CONTEXTS:
                raise ScenarioError(
                    f"workload: {host} would have {count:,} connections, and on {kind} "
                    f"a NIC has at most {MAX_CONTEXTS:,}; use fewer flows"
                )


class Uet(Spraying, frozen=True, kw_only=True):
    delivery: Literal["unordered", "ordered"] = "unordered"
    congestion: Literal["nscc", "rccc", "both"] = "nscc"
    ack_after: Size = 16384
    trimming: bool = True
    trim_above: Size
    kmin: Size
    kmax: Size

    @property
    def has_credit(self) -> bool:
        return self.congestion != "nscc"

    @classmethod
    def defaults(cls, reader: TableReader) -> dict[str, object]:
        """As uet-htsim derives them, but for a floor of a few packets where links are short."""
        base_rtt = reader.key("uet", "base_rtt", Interval, reader.idle_round_trip)
        rate = reader.provisioning.host_rate
        queue = max(bytes_in(base_rtt, rate), 8 * (reader.fabric.mtu + ROUGH_HEADER_BYTES))
        timeout = 15 * MICROSECOND + 6 * transmission_time(queue, rate)
        return {
            "base_rtt": reader.idle_round_trip,
            "target_delay": max(base_rtt * 3 // 4, MICROSECOND),
            "timeout": min(timeout, _LONGEST_DEFAULT),
            "trim_above": queue,
            "kmin": queue // 5,
            "kmax": queue * 4 // 5,
        }

    def ignored_keys(self, scenario: Scenario) -> Ignored:
        is_heeded = self.has_credit or scenario.mechanisms.algorithm == "nscc"
        return (
            unless(is_heeded, "where [congestion] names no other algorithm", "congestion")
            | unless(self.trimming, "with uet.trimming", "trim_above")
            | unless(scenario.mechanisms.ecn, "with ecn.enabled", "kmin", "kmax")
            | self.ignored_beside(scenario, "nscc")
        )

    def warnings(self, scenario: Scenario) -> list[str]:
        own, chosen = scenario.transport.default_algorithm(scenario), scenario.mechanisms.algorithm
        if not self.has_credit or chosen == own:
            return []
        return [
            f'uet.congestion = "{self.congestion}" gives only the receivers\' credits here: the '
            f"senders' congestion control is {chosen}, from [congestion], and not {own}"
        ]

    def check(self, scenario: Scenario) -> None:
        if self.kmin > self.kmax:
            raise ScenarioError(
                f"uet.kmin: {self.kmin:,} B is above uet.kmax, {self.kmax:,} B; set both"
            )
        if self.trimming and self.trim_above < scenario.largest_packet:
            raise ScenarioError(
                f"uet.trim_above: {self.trim_above:,} B would trim every full packet; "
                f"use at least {scenario.largest_packet:,}"
            )
        super().check(scenario)


class Srd(Spraying, frozen=True, kw_only=True):
    def target_of_own_rule(self) -> tuple[str, int]:
        return "srd.target_delay", self.target_delay

    @classmethod
    def defaults(cls, reader: TableReader) -> dict[str, object]:
        base_rtt = reader.key("srd", "base_rtt", Interval, reader.idle_round_trip)
        return {
            "base_rtt": reader.idle_round_trip,
            "target_delay": max(base_rtt * 3 // 2, MICROSECOND),
            "timeout": min(15 * MICROSECOND + 4 * base_rtt, _LONGEST_DEFAULT),
        }

    def ignored_keys(self, scenario: Scenario) -> Ignored:
        return self.ignored_beside(scenario, "delay-rate")


class _SprayingTransport(Transport):
    table: type[Spraying]
    udp_port: int
    sprays = True
    fault_keys = ("qp", "psn")
    nic_keys = ("first_psn",)
    timeout_follows = ()
    fault_fields = staticmethod(faults.fields_of)
    corrupted = staticmethod(faults.corrupted)

    def bare_envelope(self, fabric: Fabric) -> sprayed.Envelope:
        """With no addresses, for the sizes of packets."""
        ip = bytes(16 if fabric.ip_version == 6 else 4)
        return sprayed.Envelope(self.udp_port, 0, 0, ip, ip, fabric.vlan_id)

    def largest_packet(self, fabric: Fabric, infiniband: bool) -> int:
        return self.bare_envelope(fabric).segment_overhead(sprayed.WRITE, True) + fabric.mtu

    def ignored_nic_keys(self, scenario: Scenario) -> Ignored:
        scope = "to RC and TCP; uet and srd each have a `timeout` in their own table"
        return super().ignored_nic_keys(scenario) | {"ack_timeout": scope, "timers": scope}

    def timeout(self, scenario: Scenario) -> tuple[str, int]:
        return f"{self.table.__name__.lower()}.timeout", scenario.table(self.table).timeout

    def feedback(self, scenario: Scenario) -> tuple[str, ...]:
        return ACKS, MULTIPATH_ACKS

    def ideal_times(self, scenario: Scenario, *, with_devices: bool) -> IdealTimes:
        envelope = self.bare_envelope(scenario.tables.fabric)
        has_credit = self.table is Uet and scenario.table(Uet).has_credit
        return _SprayedIdealTimes(scenario, with_devices, envelope, has_credit)


class UetTransport(_SprayingTransport):
    title = "UET"
    table = Uet
    udp_port = sprayed.UET_UDP_PORT
    has_ecn_thresholds = True

    def default_algorithm(self, scenario: Scenario) -> str:
        return "none" if scenario.table(Uet).congestion == "rccc" else "nscc"

    def switch_policies(self, scenario: Scenario, priorities: tuple[int, ...]) -> list[Policy]:
        uet = scenario.table(Uet)
        marking = EcnPolicy(
            priorities=priorities, kmin_bytes=uet.kmin, kmax_bytes=uet.kmax, pmax=1.0
        )
        trimming = TrimPolicy(priorities=priorities, limit_bytes=uet.trim_above)
        policies: list[Policy] = [marking] if scenario.mechanisms.ecn else []
        return [*policies, trimming] if uet.trimming else policies

    def open(self, connector: "Connector", request: "ConnectionRequest") -> "Connection":
        from emu.transports.multipath.connection import open_uet

        return open_uet(connector, request)


class SrdTransport(_SprayingTransport):
    title = "SRD"
    table = Srd
    udp_port = sprayed.SRD_UDP_PORT

    def open(self, connector: "Connector", request: "ConnectionRequest") -> "Connection":
        from emu.transports.multipath.connection import open_srd

        return open_srd(connector, request)


class _SprayedIdealTimes(IdealTimes):
    def __init__(
        self, scenario: Scenario, with_devices: bool, envelope: sprayed.Envelope, has_credit: bool
    ) -> None:
        super().__init__(scenario, with_devices=with_devices)
        self._envelope = envelope
        self._has_credit = has_credit
        self._mtu = scenario.tables.fabric.mtu

    def _packets(self, operation: int, length: int) -> Runs:
        carried = sprayed.READ_RESPONSE if operation == work.READ else sprayed.WRITE
        overhead = self._envelope.segment_overhead(carried, self._has_credit)
        full = work.packets_in(length, self._mtu) - 1
        return [(overhead + self._mtu, full), (overhead + length - full * self._mtu, 1)]

    def _reply_bytes(self, operation: int) -> int:
        if operation == work.READ:
            return self._envelope.segment_overhead(sprayed.READ, self._has_credit)
        return self._envelope.feedback_bytes(sprayed.ACK, 0)
