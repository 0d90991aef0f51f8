"""Lanes, partitions, MTUs and path records, judged by the traffic and the captures."""

import pytest

import rdmalab
from emu.fabric.arbiter import Arbiter, WeightedRoundRobin
from emu.scenario.load.errors import ScenarioError
from protocols.wire.codec import encode
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.packet import INFINIBAND, TRANSPORT, Path, RdmaPacket
from rdmalab import layers
from support.bringup import brought_up
from support.captures import records
from support.scenarios import drop, flow, leaf_spine, permutation, scenario, star, withhold
from support.tshark import tshark_numbers

PARTITIONS = [
    {"pkey": 0x10, "full": ["h1"], "limited": ["h2", "h3"]},
    {"pkey": 0x20, "full": ["h4"]},
]
NARROW = [{"link": ["leaf1", "spine0"], "mtu": 1024}]


def weights(*entries):
    return [{"lane": lane, "weight": weight} for lane, weight in entries]


def run(topology, *workloads, out=None, capture="none", **tables):
    document = scenario(topology, *workloads, **tables)
    return rdmalab.run(document, fabric="infiniband", out=out, capture=capture)


def share_of_lane_1(sources=("h1", "h2"), faults=(), **subnet):
    """Of the link that two flows contend for, while both are sending."""
    flows = flow("2MiB", sources[0], "h0", priority=0), flow("1MiB", sources[1], "h0", priority=1)
    favoured = run(star(3), *flows, faults=faults, subnet=subnet).flows[1]
    serialising = 256 * 4124 * 8 / 100
    return serialising / (serialising + favoured.fct_ns - favoured.ideal_ns)


@pytest.mark.parametrize("sources", [("h1", "h2"), ("h1", "h1")], ids=["switch", "adapter"])
def test_lanes_share_a_link_by_their_weights(sources):
    low = weights((0, 64), (1, 192))
    assert share_of_lane_1(sources, low=low) == pytest.approx(3 / 4, abs=0.01)


@pytest.mark.parametrize(("limit", "share"), [(0, 1 / 2), (4, 4 / 5), (255, 1)])
def test_the_high_table_goes_first_up_to_its_limit(limit, share):
    subnet = {"high": weights((1, 1)), "low": weights((0, 1)), "high_limit": limit}
    assert share_of_lane_1(**subnet) == pytest.approx(share, abs=0.015)


def test_ports_have_only_the_weights_that_smps_brought():
    lost = [withhold("smp", attribute="VLArbitrationTable")]
    low = weights((0, 64), (1, 192))
    assert share_of_lane_1(faults=lost, low=low) == pytest.approx(1 / 2, abs=0.01)


def test_with_debt_carried_shares_do_not_depend_on_packet_size():
    table = WeightedRoundRobin([(0, 1000), (3, 3000)], carries_debt=True)
    arbiter, sent, sizes = Arbiter(WeightedRoundRobin([]), table), {0: 0, 3: 0}, {0: 4096, 3: 300}
    for _ in range(5000):
        lane = arbiter.choose(0b1001)
        arbiter.charge(sizes[lane])
        sent[lane] += sizes[lane]
    assert sent[3] / sent[0] == pytest.approx(3, rel=0.02)


def test_a_level_travels_on_the_lane_that_its_table_names(tmp_path):
    workload = flow(8, "h1", "h0", priority=1)
    run(star(2), workload, subnet={"sl_to_vl": [0, 3]}, out=tmp_path, capture=["h0"])
    packets = [r.packet for r in records(tmp_path, "h0") if r.packet.kind == TRANSPORT]
    assert [(packet.path.service_level, packet.lane) for packet in packets] == [(1, 3)] * 2


@pytest.mark.parametrize(
    ("src", "dst", "talks"),
    [
        ("h1", "h2", True),  # full and limited
        ("h3", "h1", True),
        ("h2", "h3", False),  # both limited
        ("h1", "h4", False),  # each in its own
        ("h4", "h0", True),  # the manager's host is a full member of the default partition
    ],
)
def test_who_may_talk(src, dst, talks):
    result = run(star(5), flow(8, src, dst), subnet={"partition": PARTITIONS})
    assert result.verdict == ("complete" if talks else "failed")
    drops = [(each.node, each.cause, each.packets) for each in result.drops]
    assert drops == ([] if talks else [(dst, "bad-pkey", 8)])


def test_a_packet_larger_than_a_links_mtu_is_dropped_where_it_meets_it():
    subnet = {"link_mtu": NARROW, "path_records": False}
    result = run(leaf_spine(2, 1, 1), flow(2048), subnet=subnet)
    assert result.verdict == "failed"
    assert [(d.node, d.peer, d.cause) for d in result.drops] == [("spine0", "leaf1", "over-mtu")]
    assert "spine0 dropped 8 packets (over-mtu)" in result.reason


def test_a_path_record_gives_the_smallest_mtu_on_the_way():
    flows = flow(4096, "h0", "h1"), flow(4096, "h0", "h2")
    result = run(leaf_spine(3, 1, 1), *flows, subnet={"link_mtu": NARROW})
    assert (result.verdict, result.totals.data_packets) == ("complete", 4 + 1)


def test_a_packet_to_lid_0_is_dropped_by_the_first_switch():
    network, _ = brought_up(leaf_spine(2, 1, 1), "infiniband", directly=False)
    (nic,) = network.hosts["h1"]
    nic.send(RdmaPacket(Path(INFINIBAND, nic.address, 0), 0, 0x04, 0x100, 0, 8))
    network.engine.run_through(network.engine.now + 10**7)
    assert network.ledger.drops == {("leaf1", 1, "h1", 0, "no-route"): 1}


EVERYTHING = {
    "partition": [{"pkey": 0x10, "full": ["h0", "h1", "h2"], "limited": ["h3", "h4"]}],
    "link_mtu": [{"link": ["s1", "s2"], "mtu": 2048}],
    "high": weights((1, 100)),
    "low": weights((0, 200)),
    "high_limit": 2,
}
RING = {"kind": "ring", "switches": 5}


def test_direct_bring_up_gives_the_same_result():
    results = [
        run(RING, permutation("256KiB", shift=2), subnet=EVERYTHING, fabric=fabric)
        for fabric in ({"routing": "dfsssp", "bringup": how} for how in ("packets", "direct"))
    ]
    assert results[0].verdict == "complete" and results[0].totals.credit_stalls > 0
    assert results[0].digest == results[1].digest


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    folder, fabric = tmp_path_factory.mktemp("subnet"), {"routing": "dfsssp"}
    workload = flow(8, "h3", "h1", priority=1)
    run(RING, workload, subnet=EVERYTHING, fabric=fabric, out=folder, capture=["h3"])
    return folder


def test_tshark_reads_the_path_record_that_the_data_then_follows(captured):
    fields = [f"infiniband.pathrecord.{name}" for name in ("slid", "dlid", "p_key", "sl", "mtu")]
    query, answer = map(list, tshark_numbers(captured / "captures/h3.pcapng", fields[0], *fields))
    data = next(r.packet for r in records(captured, "h3") if getattr(r.packet, "opcode", 0) == 0x0A)
    assert query == [4, 2, 0, 0, 0]
    assert answer == [4, 2, 0x10, data.path.service_level, 4]
    assert (data.pkey, data.path.service_level // 2) == (0x10, 1)


def test_the_layers_read_the_tables_and_the_record(captured):
    packets = [r.packet for r in records(captured, "h3") if not r.outbound]
    mads = [layers.LRH(encode(p)) for p in packets if getattr(p, "opcode", 0) == 0x64]
    assert all(Datagram.directed_in(p) for p in packets if p.lane == 15)

    def found(layer):
        return [mad[layer] for mad in mads if layer in mad]

    assert found(layers.PKeyTable)[0].pkeys[:3] == [0x0010, 0x7FFF, 0]
    assert [table.entries[0] for table in found(layers.VLArbitrationTable)] == [200, 256 + 100]
    assert found(layers.SLtoVLMappingTable)[0].sl7 == 3
    assert found(layers.PortInfo)[-1].vl_high_limit == 2
    (record,) = found(layers.PathRecord)
    assert (record.sgid, record.qos_class, record.mtu) == ("fe80::200:ff:fe00:4", 1, 4)


def test_a_lost_answer_is_asked_for_again_and_a_silent_administrator_is_reported():
    def outcome(*faults):
        subnet = {"partition": PARTITIONS}
        result = run(star(5), flow(8, "h1", "h2"), faults=faults, subnet=subnet)
        return result.verdict, result.warnings

    assert outcome(withhold("path-record", nth=[1, 3])) == ("complete", [])
    assert outcome(withhold("path-record")) == ("failed", ["hosts gave up on 2 path records"])


def test_a_fault_on_data_spares_the_queries():
    faults = [drop("h1", "s0", nth=[1])]
    result = run(star(2), flow(8, "h1", "h0"), faults=faults, subnet={"path_records": True})
    assert (result.verdict, result.totals.retransmitted) == ("complete", 1)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"subnet": {"partition": [{"pkey": 1, "full": ["h9"]}]}}, r"\[0\].full: unknown host"),
        ({"subnet": {"partition": [{"pkey": 1}, {"pkey": 1}]}}, "0x1 is used twice"),
        ({"subnet": {"partition": [{"pkey": 1, "full": "h0", "limited": "h0"}]}}, "h0 is both"),
        ({"subnet": {"link_mtu": [{"link": ["h0", "h1"], "mtu": 256}]}}, "no link runs"),
        ({"subnet": {"sl_to_vl": [0] * 17}}, "17 entries"),
        ({"subnet": {"low": weights((2, 1))}, "credits": {"lanes": 2}}, "names lane 2"),
    ],
)
def test_bad_tables(tables, message):
    with pytest.raises(ScenarioError, match=message):
        run(star(2), flow(8), **tables)
