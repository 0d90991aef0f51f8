"""Rates and queues of endless flows, once they have settled. A result has only whole runs."""

from dataclasses import dataclass
from typing import Any

from controller.config import make_controller
from emu.management.controller_setup import controller_config
from emu.resolve import resolve
from emu.simulation import Simulation
from protocols.clock import MILLISECOND, SECOND


@dataclass(frozen=True)
class SteadyState:
    goodput_gbps: list[float]  # of each flow
    peak_queue_bytes: int
    ecn_marks: int
    seconds: float


def endless_flow(src: str, dst: str) -> dict[str, object]:
    """Its progress is counted in messages, of which enough are posted to fill any queue."""
    sizes = {"size": "1TB", "message_size": "64KiB", "depth": 256}
    return {"kind": "flow", "src": src, "dst": dst, **sizes}


def observe(document: dict[str, Any], settle_ms: int, watch_ms: int) -> SteadyState:
    scenario = resolve(document)
    simulation = Simulation(scenario, should_stop=lambda: False)
    network, channel = simulation.network, simulation.channel
    controller = make_controller(controller_config(scenario))
    ports = network.ports.values()

    def run_until(milliseconds: int) -> tuple[int, list[int], int]:
        end = milliseconds * MILLISECOND
        while simulation.epoch is None or network.engine.now < simulation.epoch + end:
            if not simulation.advance():
                raise RuntimeError(f"endless flows came to an end: {simulation.stall}")
            channel.answer_with(controller)
        progress = [flow.completed_bytes for flow in simulation.traffic.flows]
        return network.engine.now, progress, sum(port.ecn_marks for port in ports)

    network.power_on()
    start, before, earlier_marks = run_until(settle_ms)
    for port in ports:
        port.peak_queue_bytes = 0
    end, after, marks = run_until(settle_ms + watch_ms)
    gbps_per_byte = 8 * SECOND / (end - start) / 1e9
    return SteadyState(
        [(last - first) * gbps_per_byte for first, last in zip(before, after, strict=True)],
        max(port.peak_queue_bytes for port in ports),
        marks - earlier_marks,
        (end - start) / SECOND,
    )
