"""Tells whoever waits for a run how far it is."""

from collections.abc import Callable
from time import monotonic

from emu.scenario.tables.transfers import Replay, TransferTable
from emu.simulation import Simulation
from protocols.clock import MILLISECOND
from protocols.transport.work import packets_in

_SECONDS_BETWEEN_REPORTS = 0.5


class Progress:
    def __init__(self, simulation: Simulation, report: Callable[[str], None]) -> None:
        self._simulation = simulation
        self._report = report
        self._due = monotonic() + _SECONDS_BETWEEN_REPORTS
        self._flows_counted = self._bytes = self._packets = 0

    def tick(self) -> None:
        if monotonic() >= self._due:
            self._report(self._describe())
            self._due = monotonic() + _SECONDS_BETWEEN_REPORTS

    def _describe(self) -> str:
        simulation, traffic = self._simulation, self._simulation.traffic
        if simulation.epoch is None:
            return "bringing the fabric up"
        network, flows = simulation.network, traffic.flows
        text = f"{(network.engine.now - simulation.epoch) / MILLISECOND:.3f} ms emulated"
        if not traffic.fast_forward:  # with it, packets carry an unknown share of the bytes
            text += f", {network.ledger.data_packets:,} packets delivered"
            if flows and not (traffic.jobs or traffic.programs):
                text += f" ({self._percent_delivered()}%)"
        if flows:
            done = sum(flow.end is not None for flow in flows)
            text += f", {done:,} of {len(flows):,} flows done"
        return text

    def _percent_delivered(self) -> int:
        """Long flows all end late, so their count says little of how much is left."""
        simulation = self._simulation
        for flow in simulation.traffic.flows[self._flows_counted :]:
            self._flows_counted += 1
            self._bytes += flow.transfer.workload.size
            self._packets += _packets(flow.transfer.workload, simulation.scenario.tables.fabric.mtu)
        ledger = simulation.network.ledger
        if ledger.stream_bytes:
            return min(100, 100 * ledger.stream_bytes // max(self._bytes, 1))
        return min(100, 100 * ledger.data_packets // max(self._packets, 1))


def _packets(workload: TransferTable, mtu: int) -> int:
    if isinstance(workload, Replay):
        return sum(each.count * packets_in(each.size, mtu) for each in workload.messages)
    messages, rest = divmod(workload.size, workload.message_size)
    return messages * packets_in(workload.message_size, mtu) + (rest and packets_in(rest, mtu))
