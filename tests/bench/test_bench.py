"""`rdmalab bench`, and its readers of real logs."""

import json
import math

import pytest

from emu.scenario.load.errors import ScenarioError
from rdmalab.bench.comparison import compare_sweeps, parse_sizes
from rdmalab.bench.logs import read_log
from rdmalab.bench.sweep import NCCL_TESTS, PERFTEST_TESTS
from rdmalab.runs.source import load_source
from support.environment import reference
from support.jobs import collective
from support.scenarios import drop, scenario, star

FIVE = ["allreduce", "allgather", "reducescatter", "alltoall", "sendrecv"]
# Each sweep's test, ranks and sizes, as counted in the files.
REAL_LOGS = {
    "nccl_a100_1node_alltoall_old_format.log": [("allgather alltoall", 8, 29)],
    "nccl_a100_1node_old_format.log": [("allreduce", 8, 32)],
    "nccl_coreweave_gb200_1_2_20racks.txt": [
        ("allreduce", 72, 5),
        ("allreduce", 144, 6),
        ("allreduce", 1440, 6),
    ],
    "nccl_coreweave_h100_sharp.txt": [("allreduce", None, 5)],
    **{
        f"nccl_h100_10nodes_{gpus}gpu_each.log": [(test, 10 * gpus, 10) for test in FIVE]
        for gpus in (1, 2, 4, 8)
    },
    "nccl_h100_2nodes_failed_run.log": [("alltoall", 2, 10), ("sendrecv", 2, 0)],
    "nccl_h100_2nodes_smoke.log": [("allreduce", 2, 5), ("sendrecv", 2, 5)],
    "nccl_oci_a100_2nodes_roce.txt": [("allreduce", 16, 3)],
    "nccl_rccl_oci_b4.8_mi300x.txt": [("allreduce", 16, 2), ("allreduce", 16, 5)],
    "perftest_bw_sweeps_mlx5_roce.txt": [("write_bw", 2, 9), ("send_bibw", 2, 14)],
    "perftest_send_bw_mlx4_ib_old_format.txt": [("send_bw", 2, 11)],
    "perftest_send_lat_sweep_mlx5_roce_dc.txt": [("send_lat", 2, 23)] * 2,
    "perftest_write_bw_cx7_roce_gpudirect.txt": [("write_bw", 2, 1)],
    "perftest_write_bw_ib_loopback_interleaved.log": [("write_bw", 2, 23)],
    "perftest_write_bw_oci_roce_4qp.txt": [("write_bw", 2, 1)],
    "perftest_write_bw_sweep_mlx5_roce_dc.txt": [("write_bw", 2, n) for n in (1, 1, 23, 23)],
    "perftest_write_lat_dgx_spark_cx7_roce.txt": [("write_lat", 2, 1)],
}

NCCL_LOG = """\
#  Rank  0 Group  0 Pid 7 on a device  0 [0x00] GPU
#  Rank  3 Group  0 Pid 7 on d device  0 [0x00] GPU
#       size         count      type   redop    root     time   algbw   busbw #wrong
        4096          1024     float     sum      -1    16.00    0.26    0.38      0
a:7:9 [0] NCCL INFO Connected all rings
        8192          2048     float     sum      -1a:7:9 [0] NCCL INFO Launch mode Parallel
    20.00    0.41    0.61    N/A
# Avg bus bandwidth    : 0.5
"""


def sweep(test, sizes, document=None, logs=(), **callbacks):
    source = load_source(document or scenario(star(4)))
    return compare_sweeps(source, ["infiniband"], {}, test, sizes, logs, **callbacks)


@pytest.mark.parametrize("name", REAL_LOGS)
def test_real_logs_are_read_and_their_columns_agree(name):
    sweeps = read_log(reference(f"public/benchmarks/{name}"))
    assert [(" ".join(s.tests), s.ranks, len(s.points)) for s in sweeps] == REAL_LOGS[name]
    assert all(bool(each.warnings) != bool(each.points) for each in sweeps)
    for each in sweeps:
        if each.points and each.points[-1].gbps and each.ranks:
            last, others = each.points[-1], 1 - 1 / each.ranks
            factors = dict.fromkeys(FIVE[1:4], others) | {"allreduce": 2 * others}
            expected = 8 * last.bytes * factors.get(each.tests[0], 1) / last.time_ns
            assert last.gbps == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace(".", ",").encode("utf-8-sig"),
        lambda text: "".join(f"[1,0]<stdout>:{line}\n" for line in text.splitlines()).encode(),
    ],
)
def test_a_log_is_read_however_it_was_saved(save, tmp_path):
    (tmp_path / "log").write_bytes(save(NCCL_LOG))
    (found,) = read_log(tmp_path / "log")
    assert (found.tests, found.ranks, found.warnings) == (["allreduce"], 4, [])
    assert [(each.bytes, each.time_ns) for each in found.points] == [(4096, 16e3), (8192, 20e3)]


def test_a_log_cut_anywhere_never_gives_a_wrong_row(tmp_path):
    path = tmp_path / "log"
    path.write_text(NCCL_LOG)
    whole = [(each.bytes, each.time_ns, each.gbps) for each in read_log(path)[0].points]
    for length in range(len(NCCL_LOG) - 30):
        path.write_text(NCCL_LOG[:length])
        try:
            (found,) = read_log(path)
        except ScenarioError as error:
            assert "no table" in str(error)
        else:
            assert all((each.bytes, each.time_ns, each.gbps) in whole for each in found.points)
            assert "the run was cut short" in found.warnings


@pytest.mark.parametrize("test", [*NCCL_TESTS, *PERFTEST_TESTS])
def test_what_is_printed_reads_back_as_the_tools_own(test, tmp_path, monkeypatch):
    monkeypatch.setattr("rdmalab.bench.model._MOST_MESSAGES", 8)
    lines = []
    found = sweep(test, "1KiB..2KiB", on_line=lines.append)
    (tmp_path / "log").write_text("\n".join(lines))
    (read,) = read_log(tmp_path / "log")
    assert (read.tests, read.ranks, read.warnings) == ([test], len(found.hosts), [])
    for ours, theirs in zip(found.model[0].points, read.points, strict=True):
        assert (theirs.bytes, theirs.time_ns) == (ours.bytes, pytest.approx(ours.time_ns, abs=5))


@pytest.mark.parametrize(("test", "links"), [("write_lat", 2), ("send_lat", 2), ("read_lat", 4)])
def test_latency_is_one_way_except_for_a_read(test, links):
    assert sweep(test, "2").model[0].points[0].time_ns == pytest.approx(links * 1000, rel=0.005)


def test_bandwidth_is_the_links_less_headers():
    (point,) = sweep("ib_write_bw", "4KiB").model[0].points
    assert point.gbps == pytest.approx(100 * 4096 / (4096 + 44), rel=0.01)


def test_the_scenarios_collective_lends_its_hosts_and_algorithm():
    document = scenario(star(8), collective("1GiB", hosts=4, algorithm="halving-doubling"))
    assert (
        math.floor(sweep("all_reduce_perf", "64", document).model[0].points[0].time_ns / 2e3) == 4
    )
    assert math.floor(sweep("allgather", "64", document).model[0].points[0].time_ns / 2e3) == 3


def test_a_size_that_fails_keeps_its_row():
    document, lines = scenario(star(2), faults=[drop("h0", "s0", every=1)]), []
    found = sweep("allreduce", "64", document, on_line=lines.append)
    assert "retry exceeded" in found.warnings[0]
    assert lines[-2].split()[:6] == ["64", "16", "float", "sum", "-1", "N/A"]


def test_sizes_are_listed_or_doubled():
    assert parse_sizes("8..40, 1KB") == [8, 16, 32, 1000]
    for text in ("", "0", "8..4", "4M"):
        with pytest.raises(ScenarioError, match="--sizes"):
            parse_sizes(text)


def test_the_command_sets_a_log_beside_the_model(cli, tmp_path):
    log = tmp_path / "real.log"
    log.write_text(NCCL_LOG)
    arguments = ("bench", "allreduce", "--set", "workload.hosts=4", "--log", log, "--html")
    done = cli(*arguments, "page.html", "--json")
    found = json.loads(done.out)
    assert (done.status, found["warnings"]) == (0, [])
    assert [(gap["bytes"], gap["log_ns"]) for gap in found["gaps"]] == [(4096, 16e3), (8192, 20e3)]
    assert "real.log:3" in (tmp_path / "page.html").read_text(encoding="utf-8")

    refused = cli(*arguments, log)
    assert (refused.status, log.read_text()) == (2, NCCL_LOG)
    with pytest.raises(ScenarioError, match="no rows of write_bw; give --test allreduce"):
        sweep("write_bw", None, logs=[log])


def test_each_row_is_printed_before_the_next_size_starts():
    seen = []
    sweep("allreduce", "8,16", on_start=lambda _, size: seen.append(size), on_line=seen.append)
    assert [str(each).split()[0] for each in seen[-5:]] == ["8", "8", "16", "16", "#"]


def test_sendrecv_has_a_rank_for_each_gpu_and_one_message_between_two_hosts():
    topology = {"kind": "rail", "hosts": 10, "rails": 8, "spines": 1, "rate": "100Gbps"}
    found = sweep("sendrecv", "64KiB", scenario(topology))
    assert len(found.hosts) == 80
    # 65,536 B over NVLink, and then with their headers over two links of 1 us.
    expected = 1000 + 65536 * 8 / 3600 + 2000 + 17 * (4096 + 28) * 8 / 100
    assert found.model[0].points[0].time_ns == pytest.approx(expected, rel=0.02)


def test_what_keeps_a_log_from_being_compared_is_said(tmp_path):
    (tmp_path / "log").write_text(NCCL_LOG)
    found = sweep("allreduce", "8", scenario(star(2)), [tmp_path / "log"])
    assert found.warnings[0] == "log:3 has 4 ranks, and the model 2"
    assert "nothing is compared" in found.warnings[1]
