"""The output of iblinkinfo, and Slurm's topology.conf."""

import pytest

from support.environment import DATA, reference
from topologies.files import load_topology, parse_topology
from topologies.graph import End, IbAddress, TopologyError

LINKINFO = (DATA / "topologies/linkinfo.txt").read_text()
LINES = """\
0x00000000000000a1 "    a HCA-1"  2  1[  ] ==( 2X 53.125 Gbps Active/  LinkUp)==>  0x00000000000000c0  1  1[  ] "sw" (Could be 4X )
0x00000000000000c0 "         sw"  1  1[  ] ==( 2X 53.125 Gbps Active/  LinkUp)==>  0x00000000000000a1  2  1[  ] "a HCA-1" (Could be 4X )
0x00000000000000c0 "         sw"  1  2[12] ==( 4X 10.0 Gbps (FDR10) Initialize/  LinkUp) (HOQ:18 VL_Stall:7)==>  0x00000000000000b1  3  2[  ] "b HCA-1" ( )
0x00000000000000c0 "         sw"  1  3[  ] ==(                Down/Disabled)==>             [  ] "" ( )
0x00000000000000c0 "         sw"  1  4[  ] ==( 4X 10.0 Gbps Active/  LinkUp)==>      "Port not available"
"""  # noqa: E501


def cables(topology):
    return {(*sorted(map(str, link)), topology.rate_of(link[0]) / 1e9) for link in topology.links}


@pytest.mark.parametrize(
    "text",
    [
        LINKINFO,
        LINKINFO[LINKINFO.index("Switch") :],
        LINKINFO[: LINKINFO.index("Switch")],
        LINKINFO.replace("Switch:", "Switch"),
    ],
    ids=["whole", "switches-only", "cas-only", "old"],
)
def test_iblinkinfo(text):
    topology = parse_topology(text)
    assert (topology.hosts, topology.switches) == (["nodea", "nodeb"], ["sw1"])
    assert cables(topology) == {("nodea:1", "sw1:1", 100), ("nodeb:1", "sw1:2", 100)}


def test_iblinkinfo_with_a_line_for_each_port():
    topology = parse_topology(LINES)
    assert (topology.hosts, topology.switches) == (["a", "b"], ["sw"])
    assert cables(topology) == {("a:1", "sw:1", 100), ("b:2", "sw:2", 40)}
    assert topology.addresses[End("sw", 0)] == IbAddress(0xC0, 1)


def test_slurms_tree_from_its_file_or_from_scontrol():
    topology = load_topology(DATA / "topologies/topology.conf")
    topology.check_connected()
    assert [topology.peers[host][0].node for host in topology.hosts] == ["leaf1"] * 2 + [
        "leaf2"
    ] * 2
    assert topology.links_between("n1", "n4") == 4
    shown = """\
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=leaf[1-2]
SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=n[1-2]
SwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=n[3-4]
"""
    assert parse_topology(shown).links == topology.links


def test_slurms_host_lists():
    topology = parse_topology('switchname = s \\\n  NODES="r[1-2]n[09-10,7]-ib,s"  # a comment')
    assert topology.hosts[:-1] == [f"r{r}n{n}-ib" for r in "12" for n in ("7", "09", "10")]
    assert (topology.hosts[-1], topology.switches) == ("s", ["switch-s"])


@pytest.mark.parametrize(("name", "hosts", "switches"), [("tara", 10, 5), ("circe", 79, 5)])
def test_real_clusters_of_slurm(name, hosts, switches):
    topology = load_topology(reference(f"public/configs/slurm_topology_{name}.conf"))
    assert (len(topology.hosts), len(topology.switches)) == (hosts, switches)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LINKINFO[:100], "line 2: .* cut short"),
        (LINKINFO.partition("\n")[2], "line 1: a port comes before"),
        ("< " + LINES, "without --diff"),
        ("SwitchName=a Switches=b", "line 1: switch 'b' has no SwitchName"),
        ("SwitchName=a", "needs Nodes="),
        ("SwitchName=a Nodes=n[1-2", "brackets"),
        ("SwitchName=a Nodes=n1, n2", "not 'n2'"),
        ("SwitchName=a Node=n1", "did you mean 'Nodes'"),
        ("SwitchName=a Nodes=n[1-9999]x[1-9999]", "too many"),
        ("SwitchName=a Nodes=n[4-1]", "rising range"),
        ("SwitchName=a Nodes=n1\nInclude more.conf", "line 2: it includes"),
        ("BlockName=a Nodes=n[1-4]", "names no switches"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(TopologyError, match=message):
        parse_topology(text)
