"""The five-switch ring: what is predicted before a run, and what then happens."""

import msgspec
import pytest
import tomli_w

import rdmalab
from emu.scenario.load.errors import ScenarioError
from support.routes import judged
from support.scenarios import flow, leaf_spine, permutation, scenario, star

RING = {"kind": "ring", "switches": 5}


def on_the_ring(fabric, routing, shift=2, **tables):
    workload, settings = permutation("1MB", shift=shift), {"routing": routing, "kind": fabric}
    switch = {} if fabric == "infiniband" else {"buffer": "512KiB"}
    return scenario(RING, workload, fabric=settings, switch=switch, **tables)


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
@pytest.mark.parametrize(("shift", "order"), [(2, "01234"), (3, "04321")])
def test_minhop_deadlocks_on_the_cycle_that_was_named(fabric, shift, order, tmp_path):
    document = on_the_ring(fabric, "minhop", shift)
    (tmp_path / "ring.toml").write_text(tomli_w.dumps(document))
    predicted, result = judged(tmp_path / "ring.toml")["credit_loop"], rdmalab.run(document)
    assert result.verdict == "deadlock"
    assert msgspec.to_builtins(result.deadlock_cycle) == predicted
    assert [link["from"] for link in predicted] == [f"s{n}" for n in order]
    assert " -> ".join(f"s{n}" for n in order + "0") in result.warnings[0]


@pytest.mark.parametrize(
    ("fabric", "routing", "engine", "hops"),
    [
        ("infiniband", "updn", "updn", 4 * 4 + 5),  # s2 to s4 goes round by the root
        ("infiniband", "auto", "updn", 4 * 4 + 5),
        ("infiniband", "dfsssp", "dfsssp", 5 * 4),
        ("roce-pfc", "updn", "updn", 4 * 4 + 5),
        ("roce-pfc", "auto", "updn", 4 * 4 + 5),
    ],
)
def test_the_other_engines_complete(fabric, routing, engine, hops):
    result = rdmalab.run(on_the_ring(fabric, routing))
    assert (result.verdict, result.warnings, result.routing) == ("complete", [], engine)
    assert result.roots == (["s0"] if engine == "updn" else [])
    assert result.totals.packet_hops == hops * 245


def test_dfsssp_deadlocks_if_hosts_do_not_ask_for_its_lanes():
    result = rdmalab.run(on_the_ring("infiniband", "dfsssp", subnet={"path_records": False}))
    assert result.verdict == "deadlock"
    assert "without path records" in result.warnings[0]


@pytest.mark.parametrize("fabric", ["infiniband", "roce"])
def test_the_controller_uses_the_roots_that_it_is_given(fabric):
    def hops(root):
        document = scenario(RING, flow(8, "h2", "h4"), fabric={"roots": [root]})
        return rdmalab.run(document, fabric=fabric).totals.packet_hops

    assert (hops("s0"), hops("s3")) == (5, 4)


@pytest.mark.parametrize(
    ("topology", "fabric", "engine"),
    [
        (leaf_spine(), "infiniband", "ftree"),
        (leaf_spine(), "roce", "minhop"),
        (star(2), "infiniband", "minhop"),
        ({"kind": "ring", "switches": 3}, "infiniband", "minhop"),
        (RING, "roce-lossy", "minhop"),
    ],
)
def test_auto_is_named_in_the_result(topology, fabric, engine):
    result = rdmalab.run(scenario(topology, flow(8)), fabric=fabric)
    assert (result.routing, result.warnings) == (engine, [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fabric.routing": "ftree"}, "fabric.routing: ftree needs a fat tree.*s0 and s1"),
        ({"fabric.routing": "dfsssp", "fabric.kind": "roce"}, "needs InfiniBand's virtual lanes"),
        ({"fabric.routing": "dfsssp", "credits.lanes": 1}, "credits.lanes: dfsssp needs 2"),
        ({"fabric.routing": "dfsssp", "subnet.sl_to_vl": [0, 0, 1]}, "levels 0 and 1 on lane 0"),
        ({"fabric.roots": ["s0"]}, "fabric.roots: only updn takes roots"),
        ({"fabric.routing": "updn", "fabric.roots": ["h0"]}, "fabric.roots: unknown switch 'h0'"),
        ({"fabric.routing": "updn", "fabric.roots": ["s0", "s2"]}, "no route between s0 and s2"),
    ],
)
def test_an_engine_that_does_not_fit_is_an_error(settings, message):
    with pytest.raises(ScenarioError, match=message):
        rdmalab.run("deadlock", settings=settings)


def test_the_command_warns_once_even_of_a_run_that_is_cut_short(cli):
    arguments = "run", "deadlock", "--capture", "none", "--set", "run.time_limit=1us"
    done = cli(*arguments)
    assert done.err.count("credit loop, s0 -> s1 -> s2 -> s3 -> s4 -> s0") == 1
