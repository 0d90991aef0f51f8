"""Scenarios on files, Mininet classes and hosts with several NICs."""

import json
import sys

import pytest
import tomli_w

import rdmalab
from emu.resolve import resolve
from support.both_ways import same_both_ways
from support.environment import reference
from support.scenarios import WIRES, flow, permutation, scenario
from support.shell import require_live
from topologies import builders
from topologies.graph import End

RAIL = {"kind": "rail", "hosts": 4, "rails": 2, "hosts_per_leaf": 2, "spines": 1}
DUMBBELL = """\
from mininet.cli import CLI
from mininet.link import TCLink
from mininet.net import Mininet
from mininet.topo import Topo

class Dumbbell(Topo):
    def build(self, pairs=1):
        print("building")
        west, east = self.addSwitch("s1"), self.addSwitch("s2")
        self.addLink(west, east, port1=9, cls=TCLink, bw=10_000, delay="5us", loss=1)
        for at in range(pairs):
            self.addLink(self.addHost(f"a{at}"), west)
            self.addLink(east, self.addHost(f"b{at}", ip="10.0.0.9"), bw=2.5)

topos = {"bell": Dumbbell}
if __name__ == "__main__":
    CLI(Mininet(Dumbbell()))
"""


def on_file(path, **keys):
    return scenario({"kind": "file", "path": str(path), **keys}, permutation("20KB", shift=1))


def on_class(tmp_path, text=DUMBBELL, **keys):
    (tmp_path / "bell.py").write_text(text)
    table = {"kind": "mininet", "path": str(tmp_path / "bell.py"), **keys}
    return scenario(table, flow(100, "a0", "b0"))


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.slow
def test_a_cluster_with_sparse_ports_is_the_same_live(cluster, tmp_path, fabric):
    require_live()
    document = on_file(cluster, group_adapters=True)
    document["workload"].append(flow("20KB", "beta:2", "alpha"))
    assert same_both_ways(document, tmp_path, fabric=fabric).verdict == "complete"


def test_a_saved_scenario_outlives_its_file_and_folder(cluster, tmp_path):
    (tmp_path / "mine.toml").write_text(tomli_w.dumps(on_file("cluster.txt")))
    first = rdmalab.run(tmp_path / "mine.toml", out=tmp_path / "out", capture="none")
    assert "aggregation nodes, left out: 1" in first.warnings[0]
    cluster.unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert rdmalab.run(moved / "scenario.toml").digest == first.digest
    with pytest.raises(
        rdmalab.ScenarioError, match=r"topology.path: .*cluster.txt: cannot be read"
    ):
        rdmalab.run(tmp_path / "mine.toml")


def test_a_rate_in_the_scenario_replaces_the_files(cluster):
    for keys, kinds in (({}, 1), ({"file_rates": True}, 4)):
        first = resolve(on_file(cluster, rate="NDR", **keys))
        for each in (first, resolve(first.document())):
            assert len(each.topology.cable_kinds()) == kinds


@pytest.mark.large
@pytest.mark.parametrize("fabric", WIRES)
def test_a_permutation_on_a_real_ndr_cluster(fabric):
    path = reference("public/topologies/ibnetdiscover_ndr_dgx_topograph.txt")
    document = scenario({"kind": "file", "path": str(path)}, permutation("64KiB", random=True))
    result = rdmalab.run(document, fabric=fabric)
    assert (result.verdict, result.totals.drops) == ("complete", 0)
    assert result.totals.data_packets == 542 * 16
    assert all(each.fct_ns >= each.ideal_ns for each in result.flows)


def test_a_rail_takes_the_same_nic_of_each_host():
    topology = builders.rail(5, 2, 2, 3)
    assert topology.peers["h3"] == [End("leaf2", 2), End("leaf3", 2)]
    assert [peer.node for peer in topology.peers["leaf5"]] == ["h4", "spine0", "spine1", "spine2"]


@pytest.mark.parametrize("fabric", WIRES)
def test_rails_carry_traffic_side_by_side(fabric):
    def run(*flows):
        return rdmalab.run(scenario(RAIL, *flows), fabric=fabric)

    both = run(flow("200KB"), flow("200KB", rail=1))
    assert [each.fct_ns for each in both.flows] == [both.flows[0].ideal_ns] * 2
    across = run(flow(1, "h0:1", "h1:2"))
    assert (across.totals.packet_hops, across.flows[0].fct_ns) == (4, across.flows[0].ideal_ns)


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.slow
def test_rails_are_the_same_live(fabric, tmp_path):
    require_live()
    document = scenario(RAIL, permutation("9KB", shift=2, rail=1), flow(1, "h0:1", "h0:2"))
    assert same_both_ways(document, tmp_path, fabric=fabric).verdict == "complete"


@pytest.mark.parametrize(
    ("workload", "message"),
    [(flow(1, rail=2), "h0 has no NIC on rail 2"), (flow(1, "h0:3"), "unknown NIC 'h0:3'")],
)
def test_a_missing_nic_is_refused(workload, message):
    with pytest.raises(rdmalab.ScenarioError, match=message):
        resolve(scenario(RAIL, workload))


@pytest.mark.parametrize("installed", [True, False])
def test_a_mininet_class(tmp_path, monkeypatch, installed):
    if not installed:
        monkeypatch.setitem(sys.modules, "mininet.topo", None)
    first = resolve(on_class(tmp_path, args={"pairs": 2}, **{"class": "bell"}))
    (tmp_path / "bell.py").unlink()
    for topology in (first.topology, resolve(first.document()).topology):
        assert {
            (str(near), str(far), topology.rate_of(near), topology.delay_of(near))
            for near, far in topology.links
        } == {
            ("s1:9", "s2:1", 10e9, 5e6),
            ("a0:1", "s1:2", 100e9, 1e6),
            ("a1:1", "s1:3", 100e9, 1e6),
            ("s2:2", "b0:1", 2.5e6, 1e6),
            ("s2:3", "b1:1", 2.5e6, 1e6),
        }
        assert topology.notes == ["links' loss, not applied: 1"]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (DUMBBELL, {"class": "Bell"}, "one of Dumbbell, bell"),
        (DUMBBELL.replace("range(pairs)", "pairs"), {}, "line 11: TypeError"),
        (DUMBBELL.replace('== "__main__"', ""), {}, "starts a network when it is loaded"),
        (DUMBBELL.replace("5us", "soon"), {}, "s1 to s2: 'soon' is not a delay"),
    ],
    ids=["class", "exception", "unguarded", "delay"],
)
def test_a_mininet_files_mistakes_are_named(tmp_path, text, keys, message):
    with pytest.raises(rdmalab.ScenarioError, match=f"bell.py: .*{message}"):
        resolve(on_class(tmp_path, text, **keys))


def test_the_command_summarises_and_exports(cluster, cli, tmp_path):
    before = cluster.read_text()
    (tmp_path / "rail.toml").write_text(tomli_w.dumps({"topology": RAIL | {"rate": "33Gbps"}}))
    exported = cli("topology rail.toml --export out.topo")
    assert "8 host-switch, 33 Gb/s, 1,000 ns" in exported.out
    assert "written as 4xQDR (32 Gb/s)" in exported.err
    summary = json.loads(cli("topology out.topo --json").out)
    assert (summary["hosts"], summary["nics"]) == (["h0", "h1", "h2", "h3"], 8)
    refused = cli("topology rail.toml --export", cluster)
    assert (refused.status, cluster.read_text()) == (2, before)
