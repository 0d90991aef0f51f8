"""Captures that begin late, or lack most of the packets."""

import random

import pytest

import rdmalab
from rdmalab.analysis import analyze
from support.captures import timed_frames
from support.environment import DATA, reference
from support.scenarios import drop, flow, scenario, star

MOSTLY_DROPPED = "public/captures/rocev2_mlx_send_multipacket_a.pcap"


def test_a_capture_that_starts_in_a_recovery_has_lost_only_what_the_nak_names():
    totals = analyze(DATA / "captures" / "cut_mid.pcap").totals
    assert (totals.lost, totals.retransmitted, totals.timeouts) == (1, 29, 0)


def test_an_adapter_whose_sniffer_dropped_nine_packets_in_ten(cli):
    analysis = analyze(reference(MOSTLY_DROPPED))
    [connection] = [each for each in analysis.connections if each.requester.qp == 281]
    assert connection.messages == pytest.approx(125, rel=0.03)
    assert connection.goodput_gbps == pytest.approx(3.4, rel=0.03)
    assert connection.data_packets - connection.inferred_packets >= 33
    assert f"~{connection.messages}" in cli("analyze", reference(MOSTLY_DROPPED)).out


@pytest.mark.parametrize("op", ["write", "send", "read"])
def test_with_four_packets_in_five_removed_the_figures_hold(wire, tmp_path, op):
    work = flow("1000KiB", op=op, message_size=10_000)
    rdmalab.run(scenario(star(2), work), fabric="roce", out=tmp_path / "run")
    path, draw = tmp_path / "run" / "captures" / "h0.pcapng", random.Random(1)
    kept = [each for each in timed_frames(path) if draw.random() < 0.2]
    [whole], [thin] = (analyze(each).connections for each in (path, wire.pcap(kept)))
    assert thin.inferred_packets > 200 and not whole.inferred_packets
    assert (thin.lost, thin.retransmitted) == (0, 0)
    for name in ("goodput_gbps", "messages", "data_packets"):
        assert getattr(thin, name) == pytest.approx(getattr(whole, name), rel=0.1)
    if thin.message_latency:
        assert thin.message_latency.max_ns <= whole.message_latency.max_ns


@pytest.mark.parametrize("name", ["write_drop_mid", "write_drop_last", "read_drop_response"])
def test_two_views_that_both_drop_invent_no_loss(wire, name):
    draw, files = random.Random(name), []
    for side in ("client", "server"):
        frames = timed_frames(reference("linux-rdma") / f"{name}.at_{side}.pcap")
        files.append(wire.pcap([each for each in frames if draw.random() < 0.7], f"{side}.pcap"))
    assert analyze(files).totals.lost <= 1  # the one that was dropped


def thinned(wire, folder, hosts, draw):
    files = []
    for host in hosts:
        frames = timed_frames(folder / "captures" / f"{host}.pcapng")
        kept = [each for each in frames if draw.random() < 0.2]
        files.append(wire.pcap(kept, f"{'ab'[len(files)]}.pcap"))
    return files


@pytest.mark.parametrize(
    ("fabric", "op"),
    [("roce", "read"), ("iwarp", "write"), ("tcp", "send"), ("uet", "write"), ("srd", "send")],
)
def test_on_every_transport_goodput_holds_and_no_loss_is_invented(wire, tmp_path, fabric, op):
    """The one request of the READ is seldom among those kept."""
    rdmalab.run(
        scenario(star(2), flow("2MiB", op=op), run={"snap_length": 128}),
        fabric=fabric,
        out=tmp_path / "run",
    )
    [whole] = analyze(tmp_path / "run").connections
    for hosts in (["h0"], ["h0", "h1"]):
        [thin] = analyze(thinned(wire, tmp_path / "run", hosts, random.Random(2))).connections
        assert thin.goodput_gbps == pytest.approx(whole.goodput_gbps, rel=0.1)
        assert (thin.lost, thin.retransmitted, thin.timeouts, thin.limited_by) == (0, 0, 0, None)


@pytest.mark.parametrize("fabric", ["roce", "uet", "tcp"])
def test_a_handful_of_packets_gives_no_goodput(wire, tmp_path, fabric):
    rdmalab.run(scenario(star(2), flow("64KiB")), fabric=fabric, out=tmp_path / "run")
    assert analyze(tmp_path / "run").connections[0].goodput_gbps
    analysis = analyze(thinned(wire, tmp_path / "run", ["h0"], random.Random(1)))
    assert [each.goodput_gbps for each in analysis.connections] == [None]
    assert any("too few packets" in each for each in analysis.not_observed)


@pytest.mark.parametrize(("size", "op"), [("32KiB", "write"), ("128KiB", "read")])
def test_a_brief_transfer_that_is_thinned_has_a_right_goodput_or_none(wire, tmp_path, size, op):
    rdmalab.run(scenario(star(2), flow(size, op=op)), fabric="roce", out=tmp_path / "run")
    [whole] = analyze(tmp_path / "run" / "captures" / "h0.pcapng").connections
    for seed in range(10):
        for thin in analyze(
            thinned(wire, tmp_path / "run", ["h0"], random.Random(seed))
        ).connections:
            assert thin.goodput_gbps in (None, pytest.approx(whole.goodput_gbps, rel=0.1))


def test_a_lost_tail_whose_resend_was_dropped_leaves_no_trace_but_a_warning(wire, tmp_path):
    """What is kept could as well be of the run without the loss."""
    frames = {}
    for name, faults in {"sound": [], "lossy": [drop("h0", "s0", nth=[256])]}.items():
        work = scenario(star(2), flow("1MiB"), faults=faults, run={"snap_length": 128})
        rdmalab.run(work, fabric="roce", out=tmp_path / name)
        frames[name] = timed_frames(tmp_path / name / "captures" / "h0.pcapng")
    kept, ack = frames["lossy"][:-2:5], frames["lossy"][-1]
    assert set(kept) <= set(frames["sound"])
    assert any("lost tail" in each for each in analyze(wire.pcap(kept)).not_observed)
    [thin], [whole] = (
        analyze(each).connections for each in (wire.pcap([*kept, ack]), tmp_path / "lossy")
    )
    assert thin.goodput_gbps == pytest.approx(whole.goodput_gbps, rel=0.1)


def test_a_lossy_run_that_is_thinned_shows_no_more_than_happened(wire, tmp_path):
    faults = [drop("h0", "s0", nth=list(range(20, 700, 50)))]
    rdmalab.run(scenario(star(2), flow("2MiB"), faults=faults), fabric="roce", out=tmp_path / "run")
    whole = analyze(tmp_path / "run").totals
    for hosts in (["h0"], ["h0", "h1"]):
        thin = analyze(thinned(wire, tmp_path / "run", hosts, random.Random(2))).totals
        assert thin.timeouts == whole.timeouts == 0
        assert thin.lost <= whole.lost and 0 < thin.retransmitted <= whole.retransmitted
