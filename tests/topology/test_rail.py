"""Rails built from a switch's radix, against the textbook's counts."""

from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from controller.routing.graph import Tree
from emu.scenario.load.errors import ScenarioError
from emu.scenario.tables.routing import layout_of
from emu.scenario.tables.topology import read_topology
from rdmalab.study.measures import bill_of
from rdmalab.study.tables import Parts


def rail(hosts, rails=8, radix=64, **keys):
    table = {"kind": "rail", "hosts": hosts, "rails": rails, "radix": radix, **keys}
    return read_topology(table)[1]


def tiers(topology):
    return list(Counter(name.rstrip("0123456789") for name in topology.switches).values())


@pytest.mark.parametrize(
    ("hosts", "keys", "switches"),
    [
        (128, {}, [32, 16]),
        (256, {}, [64, 32]),  # the most for two tiers: radix^2 / 2 NICs
        (512, {}, [128, 128, 64]),
        (384, {"oversubscription": "3:1"}, [64, 16]),
        (64, {"radix": 8, "rails": 2}, [32, 32, 16]),  # a whole fat tree: radix^3 / 4 NICs
        (4, {}, [8, 1]),
    ],
)
def test_the_switches_of_each_tier(hosts, keys, switches):
    assert tiers(rail(hosts, **keys)) == switches


def test_the_bill_follows():
    parts = Parts(nic="nic", switch="switch", cable="copper", uplink="optics")
    prices = {part: {"price": 1, "radix": 64} for part in ("nic", "switch", "copper", "optics")}
    bill = bill_of([(parts, rail(512))], prices, "it")
    counts = {line.part: line.count for line in bill.lines}
    assert counts == {"nic": 4096, "switch": 5 * 4096 // 64, "copper": 4096, "optics": 2 * 4096}


@settings(max_examples=60)
@given(st.integers(2, 60), st.integers(1, 8), st.integers(4, 17), st.sampled_from([1, 1.5, 2, 3]))
def test_any_size_fits_its_switches_and_is_a_regular_tree(hosts, rails, radix, ratio):
    try:
        topology = rail(hosts, rails, radix, oversubscription=ratio)
    except ScenarioError as error:
        assume("hold at most" not in str(error))
        raise
    assert topology.most_switch_ports() <= radix
    assert Tree(layout_of(topology)[0]).is_regular()
    for name in topology.switches:
        peers = Counter(end.node.rstrip("0123456789") for end in topology.peers[name])
        assert peers["h"] <= ratio * peers["spine"]
        assert not peers["core"] or peers["leaf"] <= peers["core"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hosts": 65, "rails": 2, "radix": 8}, "hold at most 64 such hosts"),
        ({"hosts": 64, "hosts_per_leaf": 33}, "at most 32 hosts at 1 to 1"),
        ({"hosts": 64, "spines": 2}, "either 'spines' or"),
    ],
)
def test_what_cannot_be_built_is_refused(keys, message):
    with pytest.raises(ScenarioError, match=message):
        rail(**keys)
