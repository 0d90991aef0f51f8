"""A port's counters, named and counted as on real devices (docs/reference/results.md).

Only what a port sends is counted as it happens. What it received is read from its peer.
"""

from typing import Final

from mypy_extensions import i64

from emu.fabric.ethernet_port import EthernetPort
from emu.fabric.infiniband_port import InfinibandPort
from emu.fabric.port import Port
from emu.nic.nic import Nic
from protocols.clock import MICROSECOND, NANOSECOND
from protocols.wire.packet import PRIORITIES, VCRC_BYTES

Counters = dict[str, int]

XMIT_WAIT_TICK: Final = NANOSECOND
GAUGES_PER_PORT: Final = 3
_FCS_BYTES: Final = 4
_WORD_BYTES: Final = 4
_RX_PAUSES: Final = [(f"rx_prio{n}_pause", f"rx_prio{n}_pause_duration") for n in range(PRIORITIES)]
_TX_PAUSES: Final = [(f"tx_prio{n}_pause", f"tx_prio{n}_pause_duration") for n in range(PRIORITIES)]

# By the cause of a drop. Any other is a discard at the port that should have sent the packet.
_EITHER_WIRE: Final = {
    "no-receive": "out_of_buffer",
    # No device counts these.
    "fault": "",
    "no-queue-pair": "",
    "broken-message": "",
}
_INFINIBAND_DROPS: Final = {
    **_EITHER_WIRE,
    "buffer": "PortRcvErrors",
    "no-route": "PortRcvSwitchRelayErrors",
    "bad-pkey": "PKeyViolations",
    "bad-qkey": "QKeyViolations",
}
_ETHERNET_DROPS: Final = {
    **_EITHER_WIRE,
    "buffer": "tc_no_buffer_discard_uc_tc_{}",
    "headroom": "rx_prio{}_discards",
    "no-route": "discard_ingress_general",
    "bad-icrc": "rx_icrc_encapsulated",
    "bad-pkey": "",
    "bad-qkey": "",
}


def read_gauges(ports: list[Port]) -> list[int]:
    """For telemetry, of each port: time spent sending, bytes queued, and time stalled."""
    values: list[int] = []
    for port in ports:
        values.append(port.busy_time())
        values.append(port.queued_bytes())
        values.append(port.stalled_time())
    return values


class CounterReader:
    """Reads many ports again and again. One whose counters have not moved gives the same dict."""

    def __init__(self, ports: list[Port], with_traffic: bool) -> None:
        self._ports = ports
        self._with_traffic = with_traffic
        self._versions = [-1] * len(ports)
        self._counters: dict[int, Counters] = {}

    def read(self) -> dict[int, Counters]:
        """By position, without those that are all zero. Do not change it."""
        changed: dict[int, Counters] = {}
        for index, port in enumerate(self._ports):
            version = self._version(port)
            if port.peer is not None:
                version += self._version(port.peer)
            if version != self._versions[index]:
                self._versions[index] = version
                changed[index] = port_counters(port) if self._with_traffic else event_counters(port)
        if changed:
            merged = self._counters | changed
            self._counters = {index: values for index, values in merged.items() if values}
        return self._counters

    def _version(self, port: Port) -> i64:
        """It grows whenever a counter of this end may have moved, or its peer's of this end."""
        version: i64 = port.stalled_time() + port.ecn_marks
        if self._with_traffic:
            version += port.sent_packets
        if port.drops is not None:
            version += sum(port.drops.values())
        if isinstance(port, EthernetPort) and port.pauses.tallies:
            for tally in port.pauses.tallies.values():
                version += tally.frames + tally.time_paused(port.engine.now)
        if isinstance(port.device, Nic):
            version += port.device.counters.total()
        return version + port.lost_packets


def port_counters(port: Port) -> Counters:
    """Since power-on, with those of its NIC if it has one. A counter at zero is left out."""
    counters: Counters = {}
    _add_traffic(counters, port, False)
    if port.peer is not None:
        _add_traffic(counters, port.peer, True)
    return counters | event_counters(port)


def event_counters(port: Port) -> Counters:
    """Waits, pauses, marks, drops and retries."""
    counters: Counters = {}
    if isinstance(port, EthernetPort):
        _add_pauses(counters, _RX_PAUSES, port)
        if isinstance(port.peer, EthernetPort):
            _add_pauses(counters, _TX_PAUSES, port.peer)
        _add(counters, "ecn_marked", port.ecn_marks)
    elif isinstance(port, InfinibandPort):
        _add(counters, "PortXmitWait", port.transmit_wait() // XMIT_WAIT_TICK)
    if port.drops is not None:
        for (lane, cause), packets in port.drops.items():
            if name := _counter_of_drop(cause, isinstance(port, EthernetPort)):
                _add(counters, name.format(lane), packets)
    if isinstance(port.device, Nic) and port.device.counters.total():
        for name, value in port.device.counters.by_name():
            if value:
                _add(counters, name, value)
    return counters


def _add(counters: Counters, name: str, value: int) -> None:
    if value:
        counters[name] = counters.get(name, 0) + value


def _add_traffic(counters: Counters, sender: Port, as_received: bool) -> None:
    for lane in sender.used_lanes():
        size: int = lane.sent_bytes - (lane.lost_bytes if as_received else lane.injected_bytes)
        packets: int = lane.sent_packets - (
            lane.lost_packets if as_received else lane.injected_packets
        )
        if isinstance(sender, EthernetPort):
            way, size = "rx" if as_received else "tx", size + packets * _FCS_BYTES
            _add(counters, f"{way}_bytes_phy", size)
            _add(counters, f"{way}_packets_phy", packets)
            _add(counters, f"{way}_prio{lane.index}_bytes", size)
            _add(counters, f"{way}_prio{lane.index}_packets", packets)
        else:
            words = (size - packets * VCRC_BYTES) // _WORD_BYTES
            _add(counters, "PortRcvData" if as_received else "PortXmitData", words)
            _add(counters, "PortRcvPkts" if as_received else "PortXmitPkts", packets)


def _add_pauses(counters: Counters, names: list[tuple[str, str]], paused: EthernetPort) -> None:
    for priority, tally in paused.pauses.tallies.items():
        frames, duration = names[priority]
        _add(counters, frames, tally.frames)
        _add(counters, duration, tally.time_paused(paused.engine.now) // MICROSECOND)


def _counter_of_drop(cause: str, ethernet: bool) -> str:
    names = _ETHERNET_DROPS if ethernet else _INFINIBAND_DROPS
    if cause in names:
        return names[cause]
    if cause.startswith("bad-") or cause == "unsupported-header":
        return "rx_errors" if ethernet else "PortRcvErrors"
    return "tx_discards_phy" if ethernet else "PortXmitDiscards"
