"""Whatever fails, and in whatever order, a fabric that is whole again loses nothing."""

import random

import pytest

import rdmalab
from emu.resolve import resolve
from support.results import assert_conserved
from support.scenarios import WIRES, leaf_spine, permutation, scenario

SHAPES = [
    (leaf_spine(3, 2, 2), "auto"),
    ({"kind": "ring", "switches": 5}, "updn"),
    ({"kind": "fat-tree", "k": 4}, "auto"),
    (leaf_spine(2, 2, 2), "minhop"),
]


def random_outage(topology, chance):
    at = chance.choice([30, 300, 1500]) * chance.random()
    until = at + 1 + chance.choice([30, 300, 1500]) * chance.random()
    times = {"at": f"{round(at)}us", "until": f"{round(until)}us"}
    if chance.random() < 0.3:
        return {"kind": "switch-down", "switch": chance.choice(topology.switches), **times}
    return {"kind": "link-down", "link": list(map(str, chance.choice(topology.links))), **times}


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("fabric", WIRES)
def test_a_mended_fabric_is_whole(fabric, seed):
    shape, routing = SHAPES[seed % len(SHAPES)]
    early = permutation("40KB", shift=3)
    topology, chance = resolve(scenario(shape, early)).topology, random.Random(seed)
    late = [permutation(1, shift=n, start="100ms", name="late") for n in (1, 2, -1)]
    faults = [random_outage(topology, chance) for _ in range(5)]
    settings = {"routing": routing, "bringup": "direct"}
    result = rdmalab.run(
        scenario(shape, early, *late, faults=faults, fabric=settings), fabric=fabric
    )
    after = {(flow.status, flow.retransmitted) for flow in result.flows if flow.label == "late"}
    assert after == {("complete", 0)}
    assert_conserved(result, drained=True)
    assert sum(failure.packets_lost for failure in result.failures) == result.totals.drops
