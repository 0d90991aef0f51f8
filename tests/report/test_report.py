import re
from itertools import pairwise

import pytest
from msgspec.structs import replace

import rdmalab
from emu.results.measures import slowdown_by_size
from rdmalab.analysis import analyze
from rdmalab.wording import duration

INCAST = {
    "topology": {"kind": "star", "hosts": 4},
    "switch": {"buffer": "64KiB"},
    "workload": [{"kind": "incast", "senders": 3, "size": "128KiB"}],
}


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lossy")
    result = rdmalab.run(INCAST, fabric="roce-lossy", out=folder)
    return result, analyze([folder])


def with_flows(result, times_ns, **fields):
    flows = [
        replace(result.flows[0], id=index, fct_ns=time_ns, **fields)
        for index, time_ns in enumerate(times_ns)
    ]
    return replace(result, flows=flows)


def test_runs_stand_side_by_side_with_the_models_and_the_captures_counts(render, lossy):
    result, _ = lossy
    uncaptured = replace(result, name="quiet", totals=replace(result.totals, drops=1234))
    uncaptured = replace(uncaptured, captures=replace(result.captures, files=[]))
    page = render(lossy, (uncaptured, None))
    assert result.totals.drops > 0
    assert page.row("Drops") == [str(result.totals.drops), "1,234"]
    assert page.row("Lost") == [str(result.totals.drops), "not captured"]
    assert "Nothing was captured, so every figure for this run comes from the model" in page.text
    assert "Drops model" in page.text and "Findings captures" in page.text


def test_a_rare_total_has_a_row_only_where_some_run_has_it(render, lossy):
    result, _ = lossy
    page = render((replace(result, totals=replace(result.totals, crc_errors=3)), None))
    assert page.row("CRC errors") == ["3"]
    assert "RNR NAKs" not in page.text


def test_an_unfinished_flow_ranks_last_in_a_percentile(render, lossy):
    one = with_flows(lossy[0], [1000, None, 3000], label="bulk")
    two = with_flows(lossy[0], [1000, None, None], label="bulk")
    page = render((one, None), (two, None))
    assert page.row("bulk median of 3 flows") == ["3.00 us", "not completed"]
    assert page.row("bulk slowest") == ["not completed", "not completed"]
    assert page.row("bulk failed or unfinished") == ["1", "2"]


def test_the_median_time_and_goodput_are_of_one_flow(render, lossy):
    page = render((with_flows(lossy[0], [1000, 1000, 9000, 9000], label="x", bytes=1000), None))
    assert page.row("x median of 4 flows") == ["1.00 us"]
    assert page.row("x goodput of the median flow") == ["8.00 Gb/s"]
    assert page.row("x mean") == ["5.00 us"]


def test_connections_are_named_by_host_and_their_goodput_adds_up(render, lossy):
    page = render(lossy)
    requesters = [row[0].split()[0] for row in page.rows if row[1].startswith("h0 QP")]
    assert sorted(requesters) == ["h1", "h2", "h3"]
    traces = page.figures["Goodput over time"]["data"]
    bits = sum(sum(trace["y"]) * trace["dx"] * 1000 for trace in traces)
    assert bits / 8 == pytest.approx(3 * 128 * 1024, rel=0.001)


def test_what_was_not_observed_is_said(render, lossy):
    result, analysis = lossy
    assert "No frame was cut" in render(lossy).text
    cut = replace(result, captures=replace(result.captures, snap_length_bytes=128))
    text = render((cut, analysis)).text
    assert "1 node had no capture: s0" in text
    assert "the place of a drop are not observed" in text
    assert "Frames were cut to 128 bytes" in text


def test_names_stay_text(render, lossy):
    name = "</script><b onclick='x'>\"&"
    result = replace(with_flows(lossy[0], [1000], label=name), name=name, scenario=name)
    page = render((result, lossy[1]))
    assert page.row(f"{name} completion") == ["1.00 us"]
    [curve] = page.figures["ACK round trip: a request packet to its answer"]["data"]
    assert "<" not in curve["name"]


def test_a_thousand_flows_keep_the_page_small(render, lossy, tmp_path):
    result, analysis = lossy
    render(lossy)
    small = (tmp_path / "report.html").stat().st_size
    flows = [replace(result.flows[0], label=f"flow {index}") for index in range(1000)]
    many = replace(analysis, connections=analysis.connections * 334)
    page = render((replace(result, flows=flows), many))
    assert (tmp_path / "report.html").stat().st_size - small < 500_000
    assert len(page.figures["Goodput over time"]["data"]) <= 8
    assert page.row("other flows median of 989 flows")
    assert "The 1,000 longest connections of 1,002" in page.text


def test_host_programs_are_shown_with_what_they_returned_printed_and_raised(render):
    async def answers(host):
        print("<b>hello</b>")
        return {"n": 42}

    async def gives_up(host):
        raise ValueError("<no>")

    programs = {"h0": answers, "h1": gives_up}
    result = rdmalab.run({"topology": {"kind": "star", "hosts": 2}}, programs=programs)
    page = render((result, None))
    assert page.row("Programs completed") == ["1 of 2"] and "0 flows" not in page.text
    assert page.row("h0")[1:] == ["complete", "0 ns", "0 ns", '{"n": 42}', "<b>hello</b>"]
    assert re.match("failed: .*<no>", page.row("h1")[1])


def test_a_cdf_stops_short_of_the_flows_that_did_not_finish(render, lossy):
    result = with_flows(lossy[0], [1000, 4000, None, 2000], label="bulk")
    [curve] = render((result, None)).figures["bulk: time of each flow"]["data"]
    assert curve["y"][-1] == 75
    assert [curve["x"][percent] for percent in (25, 26, 50, 51, 75)] == [1, 2, 2, 4, 4]


def test_bandwidth_and_slowdown_are_plotted_by_size(render, lossy):
    one = lossy[0].flows[0]
    flows = [replace(one, bytes=1000, fct_ns=8000, ideal_ns=2000)]
    flows.append(replace(one, bytes=50_000, fct_ns=10_000, ideal_ns=5000))
    flows.append(replace(one, bytes=10**6, fct_ns=10**5, ideal_ns=10**5))
    page = render((replace(lossy[0], flows=flows, slowdowns=slowdown_by_size(flows)), None))
    [rates] = page.figures["Bandwidth by message size: the median flow"]["data"]
    assert (rates["x"], rates["y"]) == ([1000, 50_000, 10**6], [1, 40, 80])
    median, _ = page.figures["Slowdown by size: time over that on an idle fabric"]["data"]
    assert median["y"] == [4, 2, 1]


def test_collectives_training_and_inference_are_shown(render):
    workloads = [
        {"kind": "collective", "op": "allreduce", "size": "32KiB"},
        {"kind": "training", "name": "dense", "iterations": 2, "compute": "50us", "size": "8KiB"},
        {"kind": "inference", "name": "chat", "requests": 3, "interval": "5us", "prefill": "9us"},
    ]
    result = rdmalab.run({"topology": {"kind": "star", "hosts": 4}, "workload": workloads})
    page = render((result, None))
    assert "1 collective, 2 jobs" in page.text and "0 flows" not in page.text
    assert page.row("allreduce (ring): done in") == [duration(result.collectives[0].time_ns)]
    assert page.row("dense mean of 2 iterations")[1] == duration(result.jobs[0].time_ns / 2)
    assert page.row("dense mean of 2 iterations")[1:3] == [*page.row("mean iteration"), "50.0 us"]
    assert page.row("computing") == ["50.0 us"]
    assert page.row("chat mean of 3 requests")[1:3] == [*page.row("mean request"), "9.00 us"]
    assert "chat: time of each request" in page.figures


def test_port_counters_have_their_real_names(render, lossy):
    page = render((lossy[0], None))
    totals = {
        name: count
        for names, counts in pairwise(page.rows)
        if counts[0] == "All ports"
        for name, count in zip(names, counts, strict=True)
    }
    assert totals.keys() >= lossy[0].telemetry.totals.keys()
    [discards] = [count for name, count in totals.items() if "no_buffer_discard" in name]
    assert discards == str(lossy[0].totals.drops)


def test_a_run_without_captures_has_its_figures(tmp_path, read):
    rdmalab.run("write", capture="none", out=tmp_path)
    assert "Busiest links" in read(tmp_path).figures
