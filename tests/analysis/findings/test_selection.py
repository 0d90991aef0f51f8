"""Filters, and the table of messages."""

import csv
import io
from itertools import pairwise

import pytest

import rdmalab
from rdmalab.analysis import CaptureError, analyze
from rdmalab.analysis.findings.messages import describe_messages
from rdmalab.analysis.options import Options
from rdmalab.analysis.pipeline import investigate
from support.environment import DATA
from support.scenarios import drop, flow, scenario, star


@pytest.fixture(scope="module", params=["roce-pfc", "iwarp", "uet"])
def run(request, tmp_path_factory):
    """h0 writes to h1 and loses one packet. h2 reads from h3, and loses none."""
    work = [
        flow(200_000, message_size=50_000),
        flow(90_000, "h2", "h3", op="read", message_size=30_000),
    ]
    out = tmp_path_factory.mktemp("run")
    document = scenario(star(4), *work, faults=[drop("h0", "s0", nth=[20])])
    rdmalab.run(document, fabric=request.param, capture="hosts", out=out)
    return out


def by_requester(analysis):
    return {each.requester.host: each for each in analysis.connections}


def test_a_host_or_a_queue_pair_selects_its_connection_whole(run):
    whole = by_requester(analyze(run))
    for host, lost in (("h0", 1), ("h2", 0)):
        own = whole[host]
        number = own.responder.qp if own.requester.port is None else own.requester.port
        for part in (
            analyze(run, hosts=[own.responder.host]),
            analyze(run, hosts=[own.requester.address], qps=[number]),
        ):
            [connection] = part.connections
            assert (connection.goodput_gbps, connection.limited_by) == (
                own.goodput_gbps,
                own.limited_by,
            )
            assert (part.totals.lost, part.totals.data_packets) == (lost, own.data_packets)
            assert ("packet-loss" in [each.kind for each in part.findings]) == bool(lost)


@pytest.mark.parametrize("view", ["", "h1.pcapng"])
def test_stretches_of_time_add_up_to_the_whole(run, view):
    path = run / "captures" / view
    found = investigate(path, Options())
    whole, timeline = found.analysis, found.analysis.timeline
    start_ns = timeline.start_ns - found.evidence.catalogue.first_ns
    edges = [
        None,
        *(start_ns + n * timeline.bin_ns * len(timeline.ecn_marked) // 6 for n in range(1, 6)),
        None,
    ]
    parts = [analyze(path, from_ns=a, until_ns=b) for a, b in pairwise(edges)]
    for name in ("lost", "retransmitted", "timeouts", "data_packets"):
        assert sum(getattr(each.totals, name) for each in parts) == getattr(whole.totals, name)
    for name in ("messages", "payload_bytes"):
        assert sum(c[name] for each in parts for c in each.connections) == sum(
            c[name] for c in whole.connections
        )
    assert {f.kind for each in parts for f in each.findings} == {f.kind for f in whole.findings}


def test_each_message_has_a_row(run):
    found = investigate(run, Options())
    rows = describe_messages(found.evidence, found.analysis.connections)
    assert sorted((each.requester.host, each.operation, each.payload_bytes) for each in rows) == (
        [("h0", "write", 50_000)] * 4 + [("h2", "read", 30_000)] * 3
    )
    writer = by_requester(found.analysis)["h0"]
    own = [each for each in rows if each.requester == writer.requester]
    assert sum(each.retransmitted for each in own) == writer.retransmitted > 0
    assert max(each.latency_ns for each in own) == writer.message_latency.max_ns


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"qps": [7]}, "no packet is of queue pair 7; there are"),
        ({"hosts": ["h9"]}, "no packet is from or to h9; there are 192.0.2.1 and 192.0.2.2"),
        ({"from_ns": 10**12}, "the captures last only"),
        ({"from_ns": 5, "until_ns": 5}, "must be later"),
    ],
)
def test_a_selection_that_cannot_match_is_refused(selection, message):
    with pytest.raises(CaptureError, match=message):
        analyze(DATA / "linux-rdma" / "psn_wrap.pcap", **selection)


def test_the_command_lists_linuxs_messages_across_the_wrap(cli):
    capture = DATA / "linux-rdma" / "psn_wrap.pcap"
    qp = analyze(capture).connections[0].responder.qp
    options = ["--table", "messages", "--qp", hex(qp), "--host", "192.0.2.1", "--until", "10s"]
    done = cli("analyze", capture, *options)
    rows = [
        (r["operation"], r["payload_bytes"], r["first_psn"])
        for r in csv.DictReader(io.StringIO(done.out))
    ]
    assert rows == [("write", "4096", str(psn)) for psn in (0xFFFFFA, 0xFFFFFE, 2, 6)]
