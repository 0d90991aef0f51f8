"""A fabric at the end of its bring-up, with its controller."""

from controller.config import make_controller
from emu.management.controller_setup import controller_config
from emu.management.direct_bringup import bring_up_directly
from emu.resolve import resolve
from emu.simulation import Simulation
from support.scenarios import flow, scenario


def brought_up(topology, fabric, directly):
    resolved = resolve(scenario(topology, flow(8), fabric={"kind": fabric}))
    simulation = Simulation(resolved, lambda: False)
    network, config = simulation.network, controller_config(resolved)
    controller = (
        bring_up_directly(network.devices, network.channel, config)
        if directly
        else make_controller(config)
    )
    network.power_on()
    while simulation.epoch is None and simulation.advance():
        network.channel.answer_with(controller)
    return network, controller
