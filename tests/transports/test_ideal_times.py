"""No flow beats its time alone, and a lone flow comes close to it."""

import random

import pytest

import rdmalab
from support.environment import DATA


def lone_flow(seed):
    draw = random.Random(seed)
    pick = draw.choice
    fabric = pick(["tcp", "tcp", "iwarp", "iwarp", "uet", "srd", "roce-adaptive", "infiniband"])
    mtu = pick([256, 1024, 4096])
    size = draw.randint(1, mtu * pick([1, 3, 12, 45]))
    flow = {"kind": "flow", "src": "h0", "dst": pick(["h1", "h3", "h3"]), "size": size}
    flow["op"] = pick(["write", "send", "read"])
    if draw.random() < 0.5:
        flow |= {"message_size": draw.randint(size // 20 + 1, size), "depth": pick([1, 2, 5, 128])}
    topology = {"kind": "leaf-spine", "leaves": 2, "spines": pick([1, 2, 3]), "hosts_per_leaf": 2}
    topology |= {
        "uplink_rate": pick(["10Gbps", "100Gbps", "400Gbps"]),
        "delay": pick(["50ns", "2us"]),
    }
    document = {
        "seed": seed,
        "topology": topology,
        "fabric": {"kind": fabric, "mtu": mtu, "profile": pick(["ideal", "cluster-2025"])},
        "switch": {"cut_through": draw.random() < 0.5},
        "workload": [flow],
    }
    if fabric == "infiniband":
        document["adaptive"] = {"routing": True}
    elif fabric in ("tcp", "iwarp"):
        document["congestion"] = {"algorithm": pick(["cubic", "cubic", "dctcp", "none"])}
        document["tcp"] = {
            "handshake": draw.random() < 0.5,
            "initial_window": pick([1, 3, 10]),
            "receive_window": pick([8192, 20480, 2**22]),
            "ack_every": pick([1, 2, 2, 3]),
            "ack_delay": pick(["100ns", "100us"]),
        }
    return document


@pytest.mark.parametrize("seed", range(60))
def test_a_random_lone_flow_never_beats_its_ideal_time(seed):
    (flow,) = rdmalab.run(lone_flow(seed)).flows
    assert flow.fct_ns >= flow.ideal_ns


@pytest.mark.parametrize(
    "name", ["fct-below-ideal-sprayed", "fct-below-ideal-tcp", "ideal-iwarp-window"]
)
def test_spraying_short_segments_and_small_windows_do_not_beat_it(name):
    for flow in rdmalab.run(DATA / "scenarios" / f"{name}.toml").flows:
        assert flow.fct_ns >= flow.ideal_ns


def test_a_sprayed_flow_has_the_rate_of_all_its_uplinks():
    (flow,) = rdmalab.run(DATA / "scenarios" / "fct-below-ideal-sprayed.toml").flows
    on_two_uplinks_ns = 143_050 * 8 / (2 * 10)
    # There and back: eight cables, six switches, and the two NICs.
    least_ns = on_two_uplinks_ns + 8 * 1000 + 6 * 400 + 2 * 1150
    one_packet_ns = 4096 * 8 / 10
    assert least_ns < flow.ideal_ns < least_ns + one_packet_ns
    assert flow.fct_ns < 1.1 * flow.ideal_ns


@pytest.mark.parametrize("link", [["h0", "leaf0"], ["leaf0", "spine0"]])
def test_it_follows_the_mtu_of_the_path(link):
    """Small packets cross store-and-forward switches sooner."""
    document = {
        "topology": {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 1},
        "fabric": {"kind": "infiniband", "profile": "ideal"},
        "switch": {"cut_through": False},
        "subnet": {"path_records": True, "link_mtu": [{"link": link, "mtu": 256}]},
        "workload": [{"kind": "flow", "src": "h0", "dst": "h1", "size": 4096}],
    }
    (flow,) = rdmalab.run(document).flows
    assert flow.fct_ns == flow.ideal_ns
