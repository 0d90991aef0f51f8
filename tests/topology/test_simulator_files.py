from collections import Counter

import pytest

from support.environment import DATA, reference
from topologies import builders
from topologies.files import load_topology, parse_topology
from topologies.graph import End, TopologyError

HPCC = "4 1 3\n1\n0 1 100Gbps 0.001ms 0\n2 1 25Gbps 500ns 0.01\n1 3 1GBps 2us 0\n3 9 prose\n"
HTSIM = """\
Nodes 4
Tiers 2
Podsize 4
Tier 0  # the leaves
Downlink_speed_Gbps 100
Radix_Down 2
Radix_Up 2
Downlink_Latency_ns 1000
Tier 1
Downlink_speed_Gbps 400
Radix_Down 4
Bundle 2
Downlink_Latency_ns 250
Switch_Latency_ns 300
"""


def cables(topology):
    return Counter(
        (near.node, far.node, topology.rate_of(far) / 1e9, topology.delay_of(far) / 1000)
        for near, far in topology.links
    )


def test_hpcc_keeps_node_numbers_and_stops_at_the_declared_count():
    topology = parse_topology(HPCC)
    assert topology.numbered == {0: "h0", 1: "s1", 2: "h2", 3: "h3"}
    assert list(cables(topology)) == [
        ("h0", "s1", 100, 1000),
        ("h2", "s1", 25, 500),
        ("s1", "h3", 8, 2000),
    ]
    assert "error rates" in topology.notes[0]


def test_htsim_bundles_and_tiers():
    topology = parse_topology(HTSIM)
    expected = {(f"h{host}", f"leaf{host // 2}", 100, 1000): 1 for host in range(4)}
    expected |= {(leaf, "spine0", 400, 250): 2 for leaf in ("leaf0", "leaf1")}
    assert cables(topology) == expected
    assert "switch.latency" in topology.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HPCC.replace("4 1 3", "4 1 4"), "line 6: expected a node of link 4 of 4"),
        (HPCC[: HPCC.index("1 3 1GB")], "line 4: the file ends before a node of link 3"),
        (HPCC.replace("25Gbps", "25"), "line 4: '25bps' is not a rate"),
        (HPCC.replace("4 1 3", "4000000 1 3"), "too many"),
        (HTSIM.replace("Bundle 2", "Bundle 1"), "tier 1 has Radix_down 4, but 2 cables"),
        (HTSIM.replace("Radix_Up 2\n", ""), "tier 0 has no Radix_up line"),
        (HTSIM.replace("Bundle", "Bundel"), "line 12: unknown key 'bundel'"),
        (HTSIM.replace("Radix_Down 2", "Radix_Down 0"), "line 6: Radix_down needs a whole number"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(TopologyError, match=message):
        parse_topology(text)


@pytest.mark.parametrize(
    ("name", "hosts", "switches", "links"),
    [
        ("hpcc_topology.txt", 65, 1, 65),
        ("hpcc_fat.txt", 320, 56, 480),
        ("hpcc_ali_32host_10rack.txt", 320, 28, 800),
        ("htsim_leaf_spine_tiny.topo", 32, 6, 40),
    ],
)
def test_the_simulators_own_files(name, hosts, switches, links):
    topology = load_topology(reference(f"public/workloads/{name}"))
    topology.check_connected()
    assert list(map(len, (topology.hosts, topology.switches, topology.links))) == [
        hosts,
        switches,
        links,
    ]


def test_htsims_1024_hosts_are_a_fat_tree_with_its_numbering_of_cores():
    topology = load_topology(reference("public/workloads/htsim_fat_tree_1024.topo"))
    built = builders.fat_tree(16)
    assert topology.switches == built.switches
    assert topology.links[:2048] == built.links[:2048]
    assert topology.peers["agg9"][8:] == [End(f"core{core}", 2) for core in range(1, 64, 8)]


@pytest.mark.parametrize("counts", ["4 1 1 3", "4 1 1 3 25000000000 100000000000.0"])
def test_ns3_datacenters_counts_and_bare_rates(counts):
    text = HPCC.replace("4 1 3", counts).replace("100Gbps", "100000000000.0")
    assert cables(parse_topology(text)) == cables(parse_topology(HPCC))


def test_links_beyond_the_count_are_named():
    assert parse_topology(HPCC.replace("4 1 3", "4 1 2")).notes[1].startswith("links beyond")


def test_simais_gpus_are_hosts_or_their_servers_nics():
    path = DATA / "topologies/simai_style.txt"
    topology = load_topology(path)
    topology.check_connected()
    assert list(cables(topology)) == [(f"h{gpu}", "s6", 100, 500) for gpu in range(4)]
    assert [note[:10] for note in topology.notes] == ["NVSwitches"]
    servers = load_topology(path, group_adapters=True)
    assert cables(servers) == {("h0", "s6", 100, 500): 2, ("h1", "s6", 100, 500): 2}
