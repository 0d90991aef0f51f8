"""Links that differ. At 100 Gb/s a byte takes 0.08 ns."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rdmalab
from emu.resolve import resolve
from support.captures import records
from support.scenarios import WIRES, flow, incast, leaf_spine, scenario, star
from topologies.graph import End

ROCE, INFINIBAND, RETH, AETH = 82, 28, 16, 4


def cable(one, other, **keys):
    return {"between": [one, other], **keys}


def chain(*cables):
    """h0, a switch between each two cables, and h1. A cable is (Gb/s, ns)."""
    nodes = ["h0", *(f"s{at}" for at in range(len(cables) - 1)), "h1"]
    links = [
        cable(*nodes[at : at + 2], rate=f"{gbps}Gbps", delay=f"{ns}ns")
        for at, (gbps, ns) in enumerate(cables)
    ]
    return {"kind": "custom", "hosts": ["h0", "h1"], "switches": nodes[1:-1], "links": links}


@pytest.mark.parametrize("fabric", WIRES)
def test_a_write_over_three_unlike_links(fabric):
    overhead = INFINIBAND if fabric == "infiniband" else ROCE
    first, other = 4096 + RETH + overhead, 4096 + overhead
    train = first * 0.08 + (first + 9 * other) * 0.32 + other * 0.02
    ack = (overhead + AETH) * (0.08 + 0.32 + 0.02)
    document = scenario(chain((100, 1000), (25, 3000), (400, 50)), flow(40960))
    (result,) = rdmalab.run(document, fabric=fabric).flows
    assert result.fct_ns == pytest.approx(train + ack + 2 * 4050, abs=0.001)
    assert result.ideal_ns == result.fct_ns


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from([25, 100, 400]), st.integers(0, 2000)), min_size=1, max_size=4
    ),
    st.integers(1, 30_000),
    st.sampled_from(["write", "read"]),
    st.booleans(),
)
def test_a_lone_flow_takes_its_ideal_time(cables, size, op, cut_through):
    switch = {"cut_through": cut_through, "latency": "100ns"}
    document = scenario(chain(*cables), flow(size, op=op), switch=switch, nic={"ack_every": 64})
    (result,) = rdmalab.run(document, fabric="roce-pfc").flows
    assert result.fct_ns == result.ideal_ns


def test_cut_through_does_not_outrun_a_slow_ingress():
    def fct(*cables):
        document = scenario(chain(*cables), flow(4096), switch={"cut_through": True})
        return rdmalab.run(document, fabric="roce").flows[0].fct_ns

    packet, ack, header = 4096 + RETH + ROCE, AETH + ROCE, 60 + 24
    assert fct((10, 0), (100, 0)) == pytest.approx(packet * 0.88 + header * 0.08 + ack * 0.8)
    assert fct((100, 0), (10, 0)) == pytest.approx(header * 0.08 + packet * 0.8 + ack * 0.88)


def test_the_ideal_time_is_that_of_the_quickest_shortest_path():
    def ideal(*overrides):
        topology = leaf_spine(2, 2, 1, override=list(overrides))
        return rdmalab.run(scenario(topology, flow("64KB")), fabric="roce").flows[0].ideal_ns

    assert ideal(cable("leaf0", "spine0", rate="10Gbps")) == ideal()
    assert ideal(cable("leaf0", "spine*", delay="3us")) == ideal() + 4000


def test_overrides_apply_in_order():
    overrides = [cable("spine*", "leaf1", delay="5us"), cable("leaf1:4", "*", rate="EDR")]
    table = leaf_spine(2, 2, 2, rate="25Gbps", uplink_rate="NDR", override=overrides)
    topology = resolve(scenario(table, flow(1))).topology
    assert [(topology.rate_of(end), topology.delay_of(end)) for end in topology.ends("leaf1")] == [
        (25e9, 1e6),
        (25e9, 1e6),
        (400e9, 5e6),
        (100e9, 5e6),
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (cable("laef0", "*", rate="EDR"), "did you mean 'leaf0'"),
        (cable("h*", "spine*", rate="EDR"), r"no link joins h\* and spine\*"),
        (cable("h0", "leaf0"), "give a rate or a delay"),
        (cable("h0", "leaf0", rate=5), r"override\[0\].rate: 5 needs a unit"),
    ],
)
def test_an_override_that_does_nothing_is_refused(override, message):
    with pytest.raises(rdmalab.ScenarioError, match=message):
        resolve(scenario(leaf_spine(override=[override]), flow(1)))


def test_a_long_link_gets_the_credit_blocks_that_fill_it():
    document = scenario(chain((100, 100), (100, 20_000), (100, 100)), flow("2MB"))
    fitted = rdmalab.run(document, fabric="infiniband")
    starved = rdmalab.run(document, fabric="infiniband", settings={"credits.block_size": 64})
    assert fitted.flows[0].fct_ns == pytest.approx(fitted.flows[0].ideal_ns, rel=0.001)
    assert starved.flows[0].fct_ns > 3 * fitted.flows[0].fct_ns
    # The 500 KB round trip is 121 packets, which 2,048 blocks of 256 B cannot quite hold.
    resolved = resolve({**document, "fabric": {"kind": "infiniband"}})
    needs, credits = resolved.provisioning, resolved.tables.credits
    assert [needs.port_block_size(credits, End("s0", port)) for port in (1, 2)] == [64, 512]


def test_each_port_has_the_headroom_of_its_own_link():
    topology = star(3, override=[cable("h1", "s0", delay="20us"), cable("h0", "s0", rate="10Gbps")])
    # The round trip, a pause frame and three full frames, at each port.
    reserved = 2_500 + 500_000 + 25_000 + 3 * (84 + 3 * 4194)
    document = scenario(topology, incast(2, "1MB"), switch={"buffer": reserved + 100_000})
    fitted = rdmalab.run(document, fabric="roce-pfc")
    assert (fitted.verdict, fitted.totals.drops) == ("complete", 0)
    assert fitted.totals.pause_frames > 0
    short = rdmalab.run(document, fabric="roce-pfc", settings={"pfc.headroom": "40KB"})
    assert short.totals.drops > 0
    with pytest.raises(rdmalab.ScenarioError, match=f"beside {reserved:,} B of PFC headroom"):
        rdmalab.run(document, fabric="roce-pfc", settings={"switch.buffer": reserved})


def test_marking_thresholds_follow_each_ports_rate():
    """About 340 KB queue for h0: above a 25 Gb/s port's 100 KB, and below the others' 400 KB."""
    topology = star(3, override=[cable("h0", "s0", rate="25Gbps")])
    document = scenario(topology, incast(1, "450KB"))
    assert rdmalab.run(document, fabric="roce").totals.ecn_marks > 0
    uniform = rdmalab.run(document, fabric="roce", settings={"ecn.per_link": False})
    assert uniform.totals.ecn_marks == 0


def test_dcqcn_halves_each_nics_own_rate(tmp_path):
    topology = star(5, override=[cable("h[01]", "s0", rate="NDR")], rate="25Gbps")
    mark = {"kind": "mark", "link": ["h0", "s0"], "nth": [1]}
    document = scenario(topology, flow(4096 * 150), faults=[mark], dcqcn={"profile": "paper"})
    rdmalab.run(document, fabric="roce", out=tmp_path, capture="h0")
    sent = [r.time_ns for r in records(tmp_path, "h0") if r.outbound and len(r.data) > 4096]
    assert sent[21] - sent[1] == pytest.approx(20 * (4096 + ROCE) * 0.02, abs=2)
    assert sent[-1] - sent[-21] == pytest.approx(20 * (4096 + ROCE) * 0.04, rel=0.01)
