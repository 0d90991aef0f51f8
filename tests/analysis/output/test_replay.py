"""`analyze --scenario`: the replay loses the same packets, and recovers in the same way."""

import tomllib

import pytest

import rdmalab
from rdmalab.analysis import CaptureError, analyze
from rdmalab.analysis.findings.narration import Narrator
from rdmalab.analysis.options import Options, Selection
from rdmalab.analysis.output.replay.scenario import write_replay
from rdmalab.analysis.pipeline import investigate
from support.environment import DATA, reference
from support.scenarios import drop, flow, scenario, star


def replayed(paths, folder, settings=None, **options):
    folder.mkdir(exist_ok=True)
    (folder / "replay.toml").write_text(write_replay(investigate(paths, Options(**options))).text)
    result = rdmalab.run(
        folder / "replay.toml", settings=settings, capture="hosts", out=folder / "run"
    )
    assert not result.warnings
    return result, investigate(folder / "run", Options())


def behaviour(found):
    """What was lost, and how it was recovered."""
    lost = map(Narrator(found.evidence).record, found.evidence.vanished)
    totals, connections = found.analysis.totals, found.analysis.connections
    return (
        sorted((each.name, each.psn) for each in lost),
        (totals.sequence_naks, totals.timeouts),
        sorted((each.messages, each.payload_bytes) for each in connections),
    )


# From the relay's own record of what it dropped.
LINUX = {
    "write_drop_mid": ([("WRITE_MIDDLE", 11)], (1, 0), [(5, 40960)]),
    "write_drop_last": ([("WRITE_LAST", 39)], (0, 1), [(5, 40960)]),
    "read_drop_response": ([("READ_RESPONSE_MIDDLE", 11)], (0, 0), [(5, 40960)]),
    "retry_exceeded": ([("WRITE_FIRST", 2)] * 4 + [("WRITE_LAST", 3)] * 4, (0, 3), [(1, 2048)]),
}


@pytest.mark.parametrize("sides", [("client", "server"), ("client",)])
@pytest.mark.parametrize("name", LINUX)
def test_linuxs_lossy_runs(tmp_path, name, sides):
    paths = [reference("linux-rdma") / f"{name}.at_{side}.pcap" for side in sides]
    result, found = replayed(paths, tmp_path)
    assert behaviour(found) == LINUX[name]
    assert result.verdict == ("failed" if name == "retry_exceeded" else "complete")


def test_the_file_has_the_captures_own_figures_to_compare_with():
    """Frames 22 to 80 are 7.392 ms apart. Linux repeats two requests, and 13 responses."""
    paths = sorted(reference("linux-rdma").glob("read_drop_response.*"))
    text = write_replay(investigate(paths, Options())).text
    assert "# In the capture, this traffic took 7.39 ms, with 15 packets resent.\n" in text


@pytest.fixture(
    scope="module", params=["roce-lossy", pytest.param("infiniband", marks=pytest.mark.slow)]
)
def lossy(request, tmp_path_factory):
    """Three connections, which lose a request, an ACK and a READ response."""
    work = [
        flow("256KiB", message_size="64KiB", depth=2),
        flow("12KiB", "h2", "h1", op="send", message_size="4KiB", depth=1, start="40us"),
        flow("40KiB", "h3", "h0", op="read", message_size="20KiB", depth=1, start="100us"),
    ]
    faults = [
        drop("h0", "s0", nth=[5]),
        drop("s0", "h2", match="ack", nth=[2]),
        drop("s0", "h3", nth=[2]),
    ]
    document = scenario(star(4), *work, faults=faults, fabric={"profile": "cluster-2025"})
    out = tmp_path_factory.mktemp("lossy")
    rdmalab.run(document, fabric=request.param, capture="hosts", out=out)
    return out


def test_our_own_run_replays_with_its_losses_and_times(lossy, tmp_path):
    original, (_, found) = investigate(lossy, Options()), replayed(lossy, tmp_path)
    assert behaviour(found) == behaviour(original)
    assert len(behaviour(found)[0]) == 3
    for ours, theirs in zip(found.analysis.connections, original.analysis.connections, strict=True):
        assert str(ours.requester).split()[0] == str(theirs.requester).split()[0]
        # All get the shortest round trip, which lacks the microsecond that a READ takes to fetch.
        fetching_ns = 3 * 1100 * (theirs.operations == ["read"])
        assert ours.duration_ns + fetching_ns == pytest.approx(theirs.duration_ns, rel=0.1)


def test_selective_repeat_resends_only_what_was_lost(lossy, tmp_path):
    selection = Selection(qps=(analyze(lossy).connections[0].responder.qp,))
    (usual, _), (selective, _) = (
        replayed(lossy, tmp_path / name, {"nic.recovery": name}, selection=selection)
        for name in ("go-back-n", "selective-repeat")
    )
    assert selective.totals.retransmitted == 1 < usual.totals.retransmitted
    assert selective.flows[0].fct_ns < usual.flows[0].fct_ns


def test_the_command_says_what_it_leaves_out_and_replaces_only_its_own_file(cli, tmp_path):
    capture = DATA / "linux-rdma" / "remote_access_error.pcap"
    for _ in range(2):
        done = cli("analyze", capture, "--scenario", "a.toml")
        assert (done.status, "1 remote error not replayed" in done.err) == (0, True)
    [workload] = tomllib.loads((tmp_path / "a.toml").read_text())["workload"]
    assert sum(each.get("count", 1) * each["size"] for each in workload["messages"]) == 1024
    (tmp_path / "mine.toml").write_text("seed = 1\n")
    assert cli("analyze", capture, "--scenario", "mine.toml").status == 2
    assert (tmp_path / "mine.toml").read_text() == "seed = 1\n"


def test_captures_without_rc_are_refused():
    with pytest.raises(CaptureError, match="there are none"):
        write_replay(investigate(DATA / "linux-rdma" / "ud_pingpong.pcap", Options()))


def test_a_message_waits_for_its_depth_and_then_its_gap(tmp_path):
    messages = [{"size": 100}, {"size": 100, "count": 2, "depth": 1, "gap": "2s"}]
    document = scenario(star(2), {"kind": "replay", "src": "h0", "dst": "h1", "messages": messages})
    [result] = rdmalab.run(document, out=tmp_path).flows
    # Two gaps, and three round trips over four cables of 1 us.
    assert (result.status, result.bytes) == ("complete", 300)
    assert result.fct_ns - 4e9 == pytest.approx(12_000, rel=0.02)
