"""Rotated files are one view, and a merged file is several."""

import subprocess

import pytest

import rdmalab
from rdmalab.analysis import analyze, check
from support.environment import DATA, require_tool
from support.scenarios import drop, flow, scenario, star

CAPTURES = DATA / "captures"


def test_tcpdumps_rotated_files_are_one_view_in_any_order(tmp_path):
    files = sorted((CAPTURES / "rotated").iterdir())
    whole = tmp_path / "whole.pcap"
    whole.write_bytes(files[0].read_bytes() + b"".join(f.read_bytes()[24:] for f in files[1:]))
    for given in (CAPTURES / "rotated", files[::-1]):
        analysis = analyze(given)
        assert (analysis.frames, analysis.hops, analysis.warnings) == (37, [], [])
        assert analysis.totals == analyze(whole).totals
        assert analysis.connections[0].ack_rtt == analyze(whole).connections[0].ack_rtt
    assert "cap.pcap1" in analyze(files[0]).warnings[0]


def test_a_frame_is_named_in_its_own_file(wire):
    frames = [wire.send(psn, payload=8) for psn in range(12)]
    frames[10] = frames[10][:-1] + b"!"
    for number, frame in enumerate(frames):
        wire.pcap([(1000 * number, frame)], f"ring.pcap{number or ''}")
    [violation] = check(wire.folder).violations
    assert (violation.capture, violation.frame) == (str(wire.folder / "ring.pcap10"), 1)


def test_numbered_views_with_clocks_far_apart_are_not_taken_for_a_rotation(wire):
    frames = [frame for psn in range(4) for frame in (wire.send(psn), wire.ack(psn))]
    for host in (1, 2):
        wire.pcap([(host * 10**9 + 10_000 * n, f) for n, f in enumerate(frames)], f"h{host}.pcap")
    assert analyze(wire.folder).totals.retransmitted == 0


@pytest.mark.parametrize("fabric", ["roce", "infiniband"])
def test_both_ends_of_a_lossy_run_split_by_editcap(tmp_path, fabric):
    lossy = scenario(star(2), flow("100KB"), faults=[drop("h0", "s0", nth=[5])])
    rdmalab.run(lossy, fabric=fabric, out=tmp_path / "run")
    (pieces := tmp_path / "pieces").mkdir()
    for path in (tmp_path / "run" / "captures").iterdir():
        subprocess.run([require_tool("editcap"), "-c", "20", path, pieces / path.name], check=True)
    split, whole = analyze(pieces), analyze(tmp_path / "run")
    assert len(split.captures) > 4
    assert (split.connections, split.hops) == (whole.connections, whole.hops)
    assert check(pieces).passed


def test_two_views_merged_into_one_pcap_count_each_packet_once():
    analysis = analyze(CAPTURES / "merged-both-ends.pcap")
    totals = analysis.totals
    assert (totals.retransmitted, totals.timeouts, totals.lost, totals.sequence_naks) == (
        21,
        0,
        1,
        1,
    )
    assert "several views were merged" in analysis.warnings[0]
    result = check(CAPTURES / "merged-both-ends.pcap")
    assert (result.violations, result.suspected) == ([], [])


def test_every_packet_twice_but_a_timeout_apart_is_retransmitted_with_a_warning(wire):
    analysis = analyze(wire.in_turn([wire.send(psn) for psn in range(20)] * 2))
    assert analysis.totals.retransmitted == 20
    assert "count as retransmits" in analysis.warnings[0]
