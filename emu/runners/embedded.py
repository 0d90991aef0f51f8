"""The embedded runner: devices and controller in this process, on any system."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path

from controller.messages import Controller
from emu.engine.arenas import use_huge_arenas
from emu.engine.memory import rare_collections
from emu.network import Network
from emu.results.capture.plan import start_recording
from emu.results.request import RunRequest
from emu.results.result import Result
from emu.results.summary import summarise
from emu.runners.drill import healthy_hashes
from emu.runners.local_controller import start_controller
from emu.runners.progress import Progress
from emu.scenario.scenario import Scenario
from emu.scenario.tables.subnet import uses_opensm
from emu.simulation import Simulation

_LINKS_FOR_HUGE_PAGES = 128

# Joins something to a fabric that is about to be powered on, for the length of the run.
Attach = Callable[[Simulation], AbstractContextManager[object]]


def run_embedded(
    scenario: Scenario,
    request: RunRequest,
    should_stop: Callable[[], bool],
    on_progress: Callable[[str], None] = lambda text: None,
    *,
    owns_process: bool = False,
    attach: Attach = nullcontext,
) -> Result:
    with (
        rare_collections(len(scenario.topology.hosts), restore=not owns_process),
        finished_run(scenario, request, should_stop, on_progress, attach) as (_, _, result),
    ):
        return result


@contextmanager
def finished_run(
    scenario: Scenario,
    request: RunRequest,
    should_stop: Callable[[], bool],
    on_progress: Callable[[str], None] = lambda text: None,
    attach: Attach = nullcontext,
) -> Iterator[tuple[Network, Controller, Result]]:
    """The fabric stays as the run left it, for tools to look at."""
    if len(scenario.topology.links) >= _LINKS_FOR_HUGE_PAGES:
        use_huge_arenas()
    simulation = Simulation(scenario, should_stop)
    progress = Progress(simulation, on_progress)
    network, channel = simulation.network, simulation.channel
    controller: Controller
    with ExitStack() as resources:
        if uses_opensm(scenario):
            from emu.runners.tools.opensm import OpenSm

            controller = resources.enter_context(closing(OpenSm(scenario, network, should_stop)))
        else:
            controller = start_controller(simulation, is_captured=bool(request.captured_nodes))
        recorder = start_recording(scenario, network, request.captured_nodes, Path(request.folder))
        resources.enter_context(closing(recorder))
        resources.enter_context(closing(simulation.traffic))
        resources.enter_context(healthy_hashes(simulation, should_stop))
        resources.enter_context(attach(simulation))
        network.power_on()
        while simulation.advance():
            channel.answer_with(controller)
            progress.tick()
        yield network, controller, summarise(simulation, request, recorder.snap_length)
