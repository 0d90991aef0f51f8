"""The titles and layouts that nccl-tests, perftest and OSU can print."""

import json
from pathlib import Path

import pytest

from emu.scenario.load.errors import ScenarioError
from rdmalab.bench.logs import first_test_in, read_log
from rdmalab.bench.osu import as_collective
from support.environment import DATA

LOGS = {path.stem: path for path in (DATA / "logs").iterdir()}
MPI, REDUCE, POST_LIST, OSU_BW, JSON = (
    LOGS[name].read_text() for name in ("mpi", "reduce", "post_list", "osu_bw", "write_bw")
)
TITLE = "RDMA_Write Bidirectional Post List BW Test"
OSU = "# OSU {} Test v7.4\n# Datatype: MPI_CHAR.\n# Size  Avg Latency(us)\n0  1.00\n1024  8.00\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "log").write_text(text)
        return read_log(tmp_path / "log")

    return read


def summary(sweeps):
    return [(*each.tests, each.ranks, len(each.points), *each.warnings) for each in sweeps]


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("all_reduce_perf_mpi", "allreduce"),
        ("./build/reduce_scatter_perf.cuda12", "reducescatter"),
        ("nccl-all_gather_perf", "allgather"),
        ("alltoallv_perf", "alltoallv"),
        ("a.out", "allreduce"),
    ],
)
def test_a_program_is_known_whatever_its_suffix(program, test, read):
    assert summary(read(MPI.replace("all_reduce_perf_mpi", program))) == [(test, 8, 1)]


@pytest.mark.parametrize(
    ("title", "test"),
    [
        (TITLE, "write_bibw"),
        ("RDMA_Read Post List BW Test", "read_bw"),
        ("RDMA_Write_imm BW Test", "write_bw"),
        ("Send_imm Bidirectional BW Test", "send_bibw"),
    ],
)
def test_perftests_titles(title, test, read):
    assert summary(read(POST_LIST.replace(TITLE, title))) == [(test, 2, 1)]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (MPI.replace("all_reduce", "hypercube"), "hypercube"),
        (POST_LIST.replace(TITLE, "Atomic FETCH_AND_ADD BW Test"), "atomic_bw"),
        (POST_LIST.replace(TITLE, "Send BW Multicast Test"), "send_multicast_bw"),
        (OSU.format("MPI Non-blocking Allreduce Latency"), "osu_non_blocking_allreduce_latency"),
        ("# OSU MPI Barrier Latency Test v7.4\n# Avg Latency(us)\n 1.50\n", "osu_barrier_latency"),
    ],
)
def test_what_is_not_modelled_is_declined_by_name(text, name, read):
    with pytest.raises(ScenarioError, match=f"it holds {name}, which bench does not model"):
        first_test_in(read(text), Path("log"))


def test_a_table_with_a_root_is_told_by_its_columns(read):
    assert read(REDUCE)[0].tests == ["reduce"]
    divided = REDUCE.replace("sum", "none").replace("262144", "65536")
    assert read(divided)[0].tests == ["gather", "scatter"]


def test_groups_are_not_one_communicator():
    (found,) = read_log(LOGS["split"])
    assert (found.groups, found.ranks, found.hosts) == (4, 2, 2)
    assert "4 groups of 2 ranks" in found.warnings[0]


def test_a_table_takes_no_title_and_no_rows_from_another(read):
    assert summary(read_log(LOGS["perftest_then_nccl"])) == [
        ("write_bw", 2, 1),
        ("allreduce", "sendrecv", None, 2),
    ]
    untitled = POST_LIST.replace(TITLE, "")
    assert [len(each.tests) for each in read(POST_LIST + untitled)] == [1, 6]
    failed = "# Collective test starting: alltoall_perf\n# nThread 1\n#  Rank 3\n# nThread 1\n"
    assert summary(read(failed + REDUCE)) == [("reduce", None, 2)]
    assert [len(each.points) for each in read(OSU_BW + POST_LIST + OSU_BW + MPI)] == [2, 1, 2, 1]


def test_other_columns(read):
    qos = POST_LIST.replace("#iterations", "#sl #iterations").replace("5000", "3 5000")
    assert read(qos)[0].points == read(POST_LIST)[0].points
    cpu_time = MPI.replace("  time", "cputime").replace("40.00", "5.00")
    assert read(cpu_time)[0].points[0].time_ns == pytest.approx(40e3, rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        JSON.replace('"', ""),
        JSON.replace("10000.00", "83.89"),
        json.dumps(json.loads(JSON), sort_keys=True, indent=1),
    ],
)
def test_perftests_json_in_either_unit(text, read):
    (found,) = read(text)
    assert (found.tests, found.points[0].time_ns) == (["write_bw"], pytest.approx(6250))
    assert found.points[0].gbps == pytest.approx(65536 * 8 / 6250, rel=1e-3)


def test_perftests_json_that_is_cut_short(read):
    with pytest.raises(ScenarioError, match="line 1: this run's results are cut short"):
        read(JSON[:-8])


def test_nccl_tests_json(read):
    half = {"time": 40.0, "alg_bw": 26.21, "bus_bw": 45.87, "nwrong": 0.0}
    row = {"size": 2**20, "count": 2**18, "type": "float", "redop": "sum", "root": "    -1"}
    devices = [{"group": 0, "hostname": name} for name in "ab"]
    text = json.dumps(
        {
            "args": ["build/all_reduce_perf"],
            "config": {"nthreads": 1, "ngpus": 4, "devices": devices},
            "results": [row | {"out_of_place": half}],
            "average_bus_bandwidth": {},
        }
    )
    assert summary(read(text)) == [("allreduce", 8, 1)]
    assert read(text)[0].points == read(MPI)[0].points
    with pytest.raises(ScenarioError, match="cut short"):
        read(text[:-9])


def test_osus_units_and_sizes(read):
    (found,) = read(OSU_BW)
    assert (found.tests, [each.gbps for each in found.points]) == (["send_bw"], [80, 96])
    assert summary(read(OSU.format("MPI-CUDA Latency"))) == [("send_lat", 2, 1)]
    (found,) = read(OSU.format("MPI Allgather Latency"))
    (point,) = as_collective(found, *found.tests, ranks=4).points
    assert (point.bytes, point.time_ns, point.gbps) == (4096, 8000, 3 * 1024 * 8 / 8000)


@pytest.mark.parametrize(
    "prefix",
    ["node01: ", "[0] ", "[pod/job/nccl] 2025-03-01T10:11:12.123456789Z ", "launcher-1  | "],
)
@pytest.mark.parametrize("text", [REDUCE, POST_LIST, OSU_BW], ids=["nccl", "perftest", "osu"])
def test_what_a_launcher_puts_before_each_line_is_ignored(read, text, prefix):
    assert read("".join(prefix + line for line in text.splitlines(keepends=True))) == read(text)
