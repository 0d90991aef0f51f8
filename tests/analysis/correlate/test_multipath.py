"""UET and SRD captures, against the model's own counters."""

import pytest
from scapy.utils import RawPcapWriter

import rdmalab
from rdmalab.analysis import CaptureError, analyze
from rdmalab.analysis.conformance.difference import diff
from support.captures import records
from support.environment import reference
from support.results import kinds
from support.scenarios import drop, every_fault, flow, incast, leaf_spine, scenario
from support.sprayed import MODES

TWO_PATHS = leaf_spine(2, 2, 3)


def captured(tmp_path, mode, *workloads, capture="hosts", **tables):
    fabric, settings = MODES[mode]
    document = scenario(TWO_PATHS, *workloads, **tables)
    result = rdmalab.run(document, fabric=fabric, settings=settings, out=tmp_path, capture=capture)
    return result, tmp_path / "captures"


def counts(totals):
    return totals.data_packets, totals.retransmitted, totals.lost, totals.bad_icrc, totals.trimmed


def models(totals):
    lost = totals.drops - totals.crc_errors
    return totals.data_packets, totals.retransmitted, lost, totals.crc_errors, totals.trims


@pytest.mark.parametrize("op", ["write", "read"])
@pytest.mark.parametrize(("mode", "service"), [("nscc", "RUD"), ("ordered", "ROD"), ("srd", "SRD")])
def test_a_lone_flow_is_timed_as_the_model_timed_it(tmp_path, mode, service, op):
    result, folder = captured(tmp_path, mode, flow(100_000, dst="h3", op=op))
    analysis = analyze(folder)
    (connection,), (own,) = analysis.connections, result.flows
    assert str(connection) == f"h0 QP {own.src_qp} to h3 QP {own.dst_qp}"
    assert (connection.service, connection.operations) == (service, [op])
    assert (connection.messages, connection.payload_bytes) == (1, 100_000)
    # Captures stamp the first bit, so the last packet's own time on the link is left out.
    assert connection.message_latency.max_ns == pytest.approx(own.fct_ns, abs=350)
    assert analysis.rdma_packets == result.packets.sent
    assert set(kinds(analysis)) <= {"reordering"}


@pytest.mark.parametrize("mode", MODES)
def test_counts_equal_the_models_under_every_fault(tmp_path, mode):
    work = incast(["h0", "h1", "h4"], 200_000, dst="h3"), flow(50_000, "h3", "h2", op="read")
    result, folder = captured(tmp_path, mode, *work, faults=every_fault("h0", "leaf0"))
    analysis = analyze(folder)
    assert result.totals.crc_errors
    assert counts(analysis.totals) == models(result.totals)
    assert analysis.rdma_packets == result.packets.sent
    assert {"packet-loss", "bad-icrc", "duplication"} <= set(kinds(analysis))


@pytest.mark.parametrize("view", ["", "h0.pcapng"])
def test_trimming_and_reordering_are_not_loss(tmp_path, view):
    result, folder = captured(tmp_path, "nscc", incast(5, 150_000), capture="all")
    analysis = analyze(folder / view)
    assert result.totals.trims
    assert counts(analysis.totals) == models(result.totals)
    assert kinds(analysis) == ["trimming", "reordering", "congestion"]


@pytest.mark.parametrize("view", ["", "h0.pcapng", "h3.pcapng"])
@pytest.mark.parametrize("mode", ["nscc", "srd"])
def test_any_view_tells_lost_packets_from_a_late_one(tmp_path, mode, view):
    late = {"kind": "delay", "link": ["leaf1", "h3"], "nth": [90], "by": "3us"}
    faults = [drop("h0", "leaf0", nth=[5, 100]), late]
    result, folder = captured(tmp_path, mode, flow(100 * 4096, dst="h3"), faults=faults)
    analysis = analyze(folder / view)
    assert counts(analysis.totals) == models(result.totals) == (100, 2, 2, 0, 0)
    assert "reordering" in kinds(analysis)
    if view != "h3.pcapng":
        assert analysis.totals.timeouts == result.totals.timeouts > 0


def test_a_loss_is_placed_on_the_one_of_several_paths_that_had_it(tmp_path):
    faults = [drop("leaf0", "spine1", nth=[2, 3])]
    _, folder = captured(tmp_path, "srd", flow(100_000, dst="h3"), faults=faults, capture="all")
    assert (
        analyze(folder)
        .findings[0]
        .text.startswith("2 packets lost on the cable from leaf0:5 to spine1:1.")
    )


def test_packets_that_the_end_of_the_run_overtook_are_not_lost(tmp_path):
    result, folder = captured(tmp_path, "nscc", flow("1MB", dst="h3"), run={"time_limit": "20us"})
    totals = analyze(folder).totals
    assert (totals.lost, totals.data_packets) == (0, result.totals.data_packets)
    assert totals.in_flight == result.packets.queued


def test_plain_captures_of_both_ends_need_neither_directions_nor_one_clock(tmp_path):
    faults = [drop("h0", "leaf0", nth=[5]), drop("h3", "leaf1", nth=[2], match="ack")]
    result, _ = captured(tmp_path, "srd", flow(400_000, dst="h3"), faults=faults)
    for host, ahead_ns in (("h0", 900), ("h3", 0)):
        with RawPcapWriter(str(tmp_path / f"{host}.pcap"), linktype=1, nano=True) as writer:
            writer.write_header(None)
            for record in records(tmp_path, host):
                writer.write_packet(record.data, sec=1, usec=record.time_ns + ahead_ns)
    analysis = analyze([tmp_path / "h3.pcap", tmp_path / "h0.pcap"])
    assert counts(analysis.totals) == models(result.totals)


@pytest.mark.parametrize(("name", "packets"), [("pds", 16), ("ses", 14)])
def test_the_public_files_are_read_but_for_their_connectionless_packets(name, packets):
    analysis = analyze(reference(f"public/captures/uet_{name}_synthetic_xdp2.pcap"))
    assert (analysis.frames - analysis.rdma_packets, analysis.rdma_packets) == (3, packets)


def test_the_page_is_written_and_check_and_diff_say_what_they_leave_out(cli, tmp_path):
    _, folder = captured(tmp_path, "rccc", incast(4, 100_000))
    cli("analyze", folder, "--html", tmp_path / "page.html")
    assert "met a full queue" in (tmp_path / "page.html").read_text()
    checked = cli("check", folder)
    assert checked.status == 0 and "Of UET and SRD, congestion control" in checked.out
    with pytest.raises(CaptureError, match="not compared"):
        diff(folder, folder)
