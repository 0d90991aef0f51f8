"""Traces written here byte by byte, whose replay has a time known from arithmetic."""

import gzip
import json
import tarfile
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rdmalab
from emu.resolve import resolve
from emu.scenario import cost
from emu.scenario.load.errors import ScenarioError
from emu.scenario.traces.chakra import read_chakra
from emu.scenario.traces.graph import TraceError
from support.jobs import delivered
from support.scenarios import scenario, star

COMPUTE, SEND, RECEIVE, COLLECTIVE = 4, 5, 6, 7
ALL_REDUCE, ALL_GATHER = 0, 2
# Inside one host a byte takes 1 ns, so two ranks all-reduce n bytes in n ns.
ONE_HOST = {"gpus_per_host": 2, "host_link_rate": "8Gbps", "host_link_latency": 0}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(identity, kind, after=(), us=0, **attributes):
    data = field(1, identity) + field(3, kind) + field(5, b"".join(map(varint, after)))
    for name, value in attributes.items():
        typed = field(29, value.encode()) if isinstance(value, str) else field(9, value)
        data += field(10, field(1, name.encode()) + typed)
    return data + field(7, us)


def chakra_file(nodes):
    return b"".join(varint(len(each)) + each for each in [field(1, b"0.0.4"), *nodes])


def chakra(folder, *ranks):
    for rank, nodes in enumerate(ranks):
        if nodes:
            (folder / f"job.{rank}.et").write_bytes(chakra_file(nodes))
    return folder


def document(path, hosts=4, **keys):
    table = {"kind": "trace", "path": path, **keys}
    return scenario(star(hosts), table, fabric={"bringup": "direct"}, telemetry={"sample": False})


def replay(path, **keys):
    return rdmalab.run(document(path, **keys), fabric="infiniband").jobs[0]


def allreduce(identity, size, after=(), **attributes):
    return node(identity, COLLECTIVE, after, comm_type=ALL_REDUCE, comm_size=size, **attributes)


def test_a_collective_waits_for_its_last_rank_and_hides_behind_compute(tmp_path):
    def rank(first_us):
        return [
            node(1, COMPUTE, us=first_us),
            allreduce(2, 50_000, [1]),
            node(3, COMPUTE, [1], us=20),
            node(4, COMPUTE, [2, 3], us=5),
        ]

    job = replay(chakra(tmp_path, rank(10), rank(40)), **ONE_HOST)
    assert job.time_ns == 40_000 + 50_000 + 5000
    assert job.exposed_by_kind_ns == {"allreduce": (50_000 + 30_000) / 2}
    assert job.gpu_split.compute_ns == (35_000 + 65_000) / 2


def test_a_stream_computes_one_node_at_a_time(tmp_path):
    nodes = [node(at, COMPUTE, us=10, stream=stream) for at, stream in enumerate([7, 7, 8])]
    nodes.append(allreduce(3, 1000, [0, 1, 2]))
    assert replay(chakra(tmp_path, nodes, nodes), **ONE_HOST).time_ns == 21_000


@pytest.mark.parametrize(("attributes", "time_us"), [({}, 11), ({"rf_id": 1}, 10)])
def test_control_dependencies_count_unless_they_are_pytorchs_callers(tmp_path, attributes, time_us):
    nodes = [node(1, COMPUTE, us=10), allreduce(2, 1000, **attributes) + field(4, 1)]
    assert replay(chakra(tmp_path, nodes, nodes), **ONE_HOST).time_ns == time_us * 1000


def test_groups_and_gathers_send_their_own_bytes(tmp_path):
    gather = node(2, COLLECTIVE, [1], comm_type=ALL_GATHER, comm_size=1000)
    ranks = [[allreduce(1, 4000, pg_name=str(rank % 2)), gather] for rank in range(4)]
    job = replay(chakra(tmp_path, *ranks))
    assert job.bytes_by_kind == {"allreduce": 4 * 4000, "allgather": 4 * 3 * 1000}
    assert delivered(job) == 28_000


@pytest.mark.parametrize("gpus_per_host", [1, 2])
def test_on_a_profile_with_a_host_model_it_takes_nccls_time(tmp_path, gpus_per_host):
    traced = document(chakra(tmp_path, *[[allreduce(1, 4096)]] * 2), gpus_per_host=gpus_per_host)
    traced["fabric"]["profile"] = "ndr"
    table = {"kind": "collective", "size": 4096, "hosts": 2 // gpus_per_host}
    direct = traced | {"workload": [table | {"gpus_per_host": gpus_per_host}]}
    [collective] = rdmalab.run(direct).collectives
    assert collective.algorithm == "nccl"
    assert rdmalab.run(traced).jobs[0].time_ns == collective.time_ns


def test_a_receive_waits_for_the_send_with_its_tag(tmp_path):
    sender = [
        node(1, SEND, comm_size=1000, comm_dst=1, comm_tag=1),
        node(2, COMPUTE, us=30),
        node(3, SEND, [2], comm_size=2000, comm_dst=1, comm_tag=2),
    ]
    receiver = [
        node(1, RECEIVE, comm_size=2000, comm_src=0, comm_tag=2),
        node(2, COMPUTE, [1], us=7),
        node(3, RECEIVE, [2], comm_size=1000, comm_src=0, comm_tag=1),
    ]
    assert replay(chakra(tmp_path, sender, receiver), **ONE_HOST).time_ns == 39_000


def test_a_circle_of_waits_is_named(tmp_path):
    ranks = [
        [
            node(1, RECEIVE, comm_size=8, comm_src=peer),
            node(2, SEND, [1], comm_size=8, comm_dst=peer),
        ]
        for peer in (1, 0)
    ]
    assert "rank 0 is at node 0 (receive)" in replay(chakra(tmp_path, *ranks)).error


ONE = [allreduce(1, 8)]


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([ONE], "rank 0 alone"),
        ([ONE, None, None, ONE], "these are missing: 1 to 2"),
        ([ONE, [node(1, COLLECTIVE, comm_type=0)]], "rank 1: 1 collectives lack a size"),
        ([ONE, [allreduce(1, 16)]], "allreduce of 8 B at rank 0, but allreduce of 16 B at rank 1"),
        ([ONE, [*ONE, allreduce(2, 8)]], "rank 0 has 1 collectives and rank 1 has 2"),
        ([ONE, [*ONE, node(2, SEND, comm_size=8, comm_dst=0)]], "which receives 0"),
        ([[node(1, COMPUTE, us=1)]] * 2, "no communication"),
        ([ONE] * 5, "the trace has 5 ranks, but the job has 4 GPUs"),
    ],
)
def test_what_cannot_be_replayed_is_named(tmp_path, ranks, message):
    with pytest.raises(ScenarioError, match=message):
        resolve(document(chakra(tmp_path, *ranks)))


@settings(max_examples=150, derandomize=True)
@given(st.integers(0, 200), st.binary(max_size=3), st.integers(0, 200))
def test_a_damaged_file_is_read_or_refused(at, noise, resume):
    data = chakra_file([allreduce(1, 8, pg_name="a"), node(2, SEND, [1], comm_size=8, comm_dst=1)])
    try:
        trace = read_chakra(data[:at] + noise + data[at + resume :])
    except TraceError:
        return
    assert all(0 <= each < len(trace.nodes) for node in trace.nodes for each in node.after)


def event(cat, name, ts, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "ts": ts, "dur": dur, "tid": tid, "args": args}


def launch(correlation, at, name, stream, start, dur, **args):
    return [
        event("cuda_runtime", "cudaLaunchKernel", at, 1, correlation=correlation),
        event("kernel", name, start, dur, stream, correlation=correlation, stream=stream, **args),
    ]


def step(took_us, described, offset=0):
    """100 us of compute, an all-reduce beside 30 us more, then 10 us that need it, and a sync."""
    end = max(110 + took_us, 140)
    details = {"Collective name": "allreduce", "In msg nelems": 25_000, "dtype": "BFloat16"}
    shapes = {"Input Dims": [[12_500]], "Input type": ["float"]}
    events = [
        event("user_annotation", "ProfilerStep#1", 0, end + 15),
        *launch(1, 10, "gemm", 7, 10, 100),
        event("cuda_runtime", "cudaEventRecord", 11, 1, correlation=2),
        event("user_annotation", "nccl:all_reduce", 12, 5, **({} if described else shapes)),
        event("cuda_runtime", "cudaStreamWaitEvent", 13, 1, correlation=3),
        *launch(4, 15, "ncclKernel_AllReduce", 20, 110, took_us, **(details if described else {})),
        *launch(6, 20, "gemm", 7, 110, 30),
        event("cuda_runtime", "cudaStreamWaitEvent", 22, 1, correlation=7),
        *launch(8, 25, "adam", 7, end, 10),
        event("cuda_runtime", "cudaStreamSynchronize", 30, end - 20, correlation=9),
    ]
    for wait, stream, other, record in [(3, 20, 7, 2), (7, 7, 20, 5)] if described else []:
        waited = {"wait_on_stream": other, "wait_on_cuda_event_record_corr_id": record}
        events.append(event("cuda_sync", "", 0, 0, stream, correlation=wait, **waited))
    for each in events:
        each["ts"] += 1.7e15 + offset
        if "correlation" in each["args"]:
            each["args"]["correlation"] += offset
    return events


def kineto(folder, *ranks, world=2, encode=str.encode):
    for rank, events in enumerate(ranks):
        file = {"distributedInfo": {"rank": rank, "world_size": world}, "traceEvents": events}
        (folder / f"host_{9 - rank}.pt.trace.json").write_bytes(encode(json.dumps(file)))
    return folder


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("took_us", [5, 50, 900])
@pytest.mark.parametrize(("rate", "exposed_us"), [("8Gbps", 20), ("1Gbps", 370), ("80Gbps", 0)])
def test_a_profilers_step_takes_the_new_time_of_its_collective(
    tmp_path, described, took_us, rate, exposed_us
):
    events = step(took_us, described)
    job = replay(kineto(tmp_path, events, events), **ONE_HOST | {"host_link_rate": rate})
    assert job.time_ns == (155 + exposed_us) * 1000
    assert job.exposed_communication_ns == exposed_us * 1000
    assert job.recorded_ns == (max(110 + took_us, 140) + 15) * 1000


def test_each_profiler_step_is_an_iteration(tmp_path):
    events = step(5, False) + step(5, False, offset=155)
    assert replay(kineto(tmp_path, events, events), **ONE_HOST).times_ns == [175_000] * 2


def test_an_uneven_all_to_all_follows_its_splits(tmp_path):
    def rank(count, splits):
        args = {"Collective name": "all_to_allv", "In msg nelems": count, "In split size": splits}
        return launch(1, 0, "ncclDevKernel_SendRecv", 20, 1, 5, dtype="Long", **args)

    job = replay(kineto(tmp_path, rank(400, "[1, 3]"), rank(50, "[4, 1]")))
    assert delivered(job) == 8 * (300 + 40)


@pytest.mark.parametrize("affordable_hops", [0, cost.AFFORDABLE_HOPS])
def test_fast_forward_passes_uneven_all_to_alls_by_trials_or_repeats(
    tmp_path, monkeypatch, affordable_hops
):
    def rank(splits):
        args = {"Collective name": "all_to_allv", "In msg nelems": 40_000, "In split size": splits}
        kernel = partial(launch, name="ncclDevKernel_SendRecv", dtype="Long", **args)
        return [
            it for at in range(8) for it in kernel(at + 1, at, stream=20, start=20 * at, dur=20)
        ]

    monkeypatch.setattr(cost, "AFFORDABLE_HOPS", affordable_hops)
    scenario = document(kineto(tmp_path, rank("[1, 3]"), rank("[1, 3]")))
    full = rdmalab.run(scenario, fabric="infiniband")
    fast = rdmalab.run(scenario, fabric="infiniband", settings={"run.fast_forward": True})
    assert delivered(fast.jobs[0]) == 8 * 8 * (30_000 + 10_000)
    assert fast.jobs[0].time_ns == pytest.approx(full.jobs[0].time_ns, rel=0.02)
    assert fast.fast_forward.skipped_share >= 0.5
    assert bool(fast.fast_forward.trials) == (not affordable_hops)


@pytest.mark.parametrize(
    "encode",
    [lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode("utf-8-sig"))],
)
def test_an_archive_a_pattern_and_a_saved_scenario_replay_alike(tmp_path, encode):
    folder = kineto(tmp_path, step(5, True), step(5, True), encode=encode)
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        for path in folder.glob("*.json"):
            archive.add(path, f"run/{path.name}")
    saved = resolve(document(folder, **ONE_HOST)).document()
    jobs = [replay(tmp_path / name, **ONE_HOST) for name in ("all.tar.gz", "host_*.json")]
    assert "path" not in saved["workload"][0]
    assert {job.time_ns for job in [*jobs, rdmalab.run(saved).jobs[0]]} == {175_000}


def test_missing_ranks_and_sizes_are_named_together(tmp_path):
    kineto(tmp_path, launch(1, 0, "ncclKernel_SendRecv", 20, 1, 5), world=128)
    with pytest.raises(ScenarioError, match=r"missing: 1 to 127 .* 1 NCCL kernels carry no sizes"):
        resolve(document(tmp_path))


def one_collective(folder, name, dtype):
    args = {"Collective name": name, "In msg nelems": 1000, "dtype": dtype}
    events = launch(1, 0, "ncclDevKernel", 20, 1, 5, **args)
    return kineto(folder, events, events)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("UInt16", 2), ("UInt32", 4), ("UInt64", 8), ("ComplexHalf", 4), ("Float4_e2m1fn_x2", 1)],
)
def test_a_type_is_not_taken_for_one_whose_name_it_holds(tmp_path, dtype, width):
    assert delivered(replay(one_collective(tmp_path, "allreduce", dtype))) == 2 * 1000 * width


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("shuffle", "Float", "'shuffle', which is no known"),
        ("allreduce", "Posit", "'Posit', whose"),
    ],
)
def test_an_unknown_collective_or_type_is_named(tmp_path, name, dtype, message):
    with pytest.raises(ScenarioError, match=message):
        resolve(document(one_collective(tmp_path, name, dtype)))


def test_a_host_execution_trace_is_declined(tmp_path):
    (tmp_path / "et_0.json").write_text('{"schema": "1.0.1", "nodes": []}')
    with pytest.raises(ScenarioError, match="host execution trace, which has no durations"):
        resolve(document(tmp_path))
