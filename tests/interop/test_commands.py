"""Debian's verbs programs, unmodified, on the fabric."""

import json
import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import pytest

import rdmalab
from emu.workloads.commands import build, supervisor
from rdmalab.cli.main import invoke
from rdmalab.labs.catalog import find_lab
from rdmalab.labs.lab import experiment_for, solution_files
from support.captures import capture_bytes
from support.command import rdmalab_command
from support.commands import (
    compiled,
    complete,
    on_star,
    perftest_row,
    require_commands,
    server_and_client,
)
from support.scenarios import WIRES

pytestmark = pytest.mark.interop

PERFTESTS = [
    *(f"{op}_{kind}" for op in ("write", "send", "read", "atomic") for kind in ("bw", "lat")),
    *("write_bw -R -b -q 2", "send_bw -e -q 2 --use-srq", "read_bw -R -e", "atomic_bw -b -q 3"),
    *("write_lat -R", "send_lat -R -c UD", "read_lat -e", "send_bw -c UC -b"),
]
EXAMPLES = {
    "rping -V -C 3 -S 5000 -s": "rping -V -C 3 -S 5000 -c -a h0",
    "rdma_server": "rdma_client -s h0",
    "ucmatose -m -c 2": "ucmatose -m -c 2 -s h0",
    "udaddy": "udaddy -s h0",
    "rstream -S 9000 -C 3 -I 2 -T v": "rstream -S 9000 -C 3 -I 2 -T v -s h0",
    "riostream -S 9000 -C 3 -I 2 -T v": "riostream -S 9000 -C 3 -I 2 -T v -s h0",
    "rdma_xserver": "rdma_xclient -s h0",
}


def passes_check(folder, capfd):
    status = invoke(["check", str(folder / "captures")])
    assert status == 0, capfd.readouterr().out


@pytest.mark.parametrize("fabric", WIRES)
def test_devinfo_shows_the_link(fabric):
    scenario = {"topology": {"kind": "star", "hosts": 2, "rate": "200Gbps"}}
    result = complete(
        scenario, {"h1": "ibv_devinfo -v"}, fabric=fabric, settings={"fabric.mtu": 2048}
    )
    text = " ".join(result.programs[0].output.split())
    assert "active_mtu: 2048" in text and "4X (2) active_speed: 50.0 Gbps" in text
    assert ("::ffff:10.0.0.2, RoCE v2" if fabric == "roce" else "link_layer: InfiniBand") in text


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize(
    "name", ["rc_pingpong -e -N", "uc_pingpong", "ud_pingpong", "srq_pingpong"]
)
def test_the_pingpongs_verify(name, fabric, tmp_path, capfd):
    commands = server_and_client(f"ibv_{name} -n 20 -c{' -g 3' * (fabric == 'roce')}")
    result = complete("pair", commands, fabric=fabric, out=tmp_path)
    assert all(
        "20 iters" in each.output and "invalid" not in each.output for each in result.programs
    )
    passes_check(tmp_path, capfd)


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize("server", EXAMPLES)
def test_librdmacms_examples_run(server, fabric, tmp_path, capfd):
    complete("pair", {"h0": server, "h1": EXAMPLES[server]}, fabric=fabric, out=tmp_path)
    passes_check(tmp_path, capfd)


@pytest.mark.parametrize(
    ("server", "client"),
    [("cmtime", "cmtime -c 3 -s h0"), ("udpong -b h0", "udpong -S 100 -C 10 -T e -s h0")],
)
def test_a_server_that_never_exits_serves_its_client(server, client):
    require_commands("cmtime", "udpong")
    result = rdmalab.run("pair", fabric="infiniband", commands={"h0": server, "h1": client})
    assert result.verdict == "stalled"
    assert [each.exit_code for each in result.programs] == [None, 0]


@pytest.mark.parametrize(
    ("command", "lack"),
    [
        ("rdma_xserver -c x", "an XRC queue pair"),
        (
            "raw_ethernet_bw -E 02:00:00:00:00:02 -B 02:00:00:00:00:01 --client",
            "a raw packet queue pair",
        ),
        ("mckey -M 0.0.0.0 -b 10.0.0.1", "rdma_join_multicast_ex"),
    ],
)
def test_an_example_names_what_we_lack(command, lack):
    require_commands(command.split()[0])
    result = rdmalab.run("pair", fabric="roce", commands={"h0": command})
    assert result.reason.endswith(f"({lack} is not supported)")


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize("name", PERFTESTS)
def test_perftest_prints_its_table(name, fabric, tmp_path, capfd):
    result = complete("pair", server_and_client(f"ib_{name} -n 10"), fabric=fabric, out=tmp_path)
    assert perftest_row(result.programs[1])[3] > 0 and not result.warnings
    passes_check(tmp_path, capfd)


@pytest.mark.parametrize("fabric", WIRES)
def test_perftest_agrees_with_the_built_in_workloads(fabric):
    def time_ns(**keys):
        flow = {"kind": "flow", "src": "h1", "dst": "h0", **keys}
        return rdmalab.run(on_star(workload=[flow]), fabric=fabric).flows[0]

    result = complete("pair", server_and_client("ib_write_bw -n 300 --report_gbits"), fabric=fabric)
    bulk = time_ns(size=300 * 65536, message_size=65536)
    assert perftest_row(result.programs[1])[3] == pytest.approx(8 * bulk.bytes / bulk.fct_ns, 0.002)

    result = complete("pair", server_and_client("ib_send_lat -n 50"), fabric=fabric)
    ring = {"kind": "collective", "op": "sendrecv", "size": 4, "algorithm": "direct"}
    built_in = rdmalab.run(on_star(workload=[ring]), fabric=fabric).collectives[0].time_ns
    assert perftest_row(result.programs[1])[4] == pytest.approx(built_in / 1000, 0.005)


def test_runs_under_load_repeat_to_the_byte(tmp_path):
    commands = [("h0", "ib_write_lat -n 10"), ("h1", "ib_write_lat -n 10 h0")]
    commands += [("h0", "rping -s -V -C 2"), ("h2", "rping -c -a h0 -V -v -C 2")]
    commands += [("h2", "ib_write_bw -R -n 5"), ("h1", "ib_write_bw -R -n 5 h2")]
    with ExitStack() as stack:
        load = stack.enter_context(subprocess.Popen(["yes"], stdout=subprocess.DEVNULL))
        stack.callback(load.kill)
        runs = [complete(on_star(3), commands, out=tmp_path / str(at)) for at in range(3)]
    assert all(each.programs == runs[0].programs for each in runs)
    assert all(capture_bytes(each) == capture_bytes(tmp_path / "0") for each in tmp_path.iterdir())


def test_eight_clients_meet_each_fabrics_mechanism():
    require_commands("ib_write_bw")
    pfc, roce, lossy = rdmalab.compare("perftest", fabrics="roce-pfc,roce,roce-lossy")
    assert {each.verdict for each in (pfc, roce, lossy)} == {"complete"}
    assert pfc.totals.pause_frames and not pfc.totals.ecn_marks and not pfc.totals.drops
    assert roce.totals.ecn_marks and roce.totals.cnps and not roce.totals.drops
    assert lossy.totals.retransmitted and not lossy.totals.pause_frames


@pytest.mark.parametrize("host", ["h0", "h1"])
@pytest.mark.parametrize(("fabric", "code"), [("infiniband", 10), ("roce", 21), ("roce-lossy", 9)])
def test_a_cut_link_ends_in_retry_exceeded_after_the_programs_timeout(fabric, code, host):
    require_commands("ib_write_bw")
    cut = {"kind": "link-down", "link": [host, "s0"], "at": "200us"}
    commands = server_and_client(f"ib_send_bw -u {code}")
    result = rdmalab.run(on_star(fault=[cut]), fabric=fabric, commands=commands)
    client = result.programs[1]
    assert "Failed status 12" in client.output  # IBV_WC_RETRY_EXC_ERR
    # Eight attempts, and 100 us to end the queue pair.
    assert client.end_ns - 300_000 == pytest.approx(8 * 4096 * 2**code, abs=10_000)
    assert "(retry exceeded)" in client.error


@pytest.mark.parametrize("fabric", WIRES)
def test_ucx_reaches_the_links_rate(fabric):
    client = "ucx_perftest h0 -t tag_bw -s 262144 -n 60 -w 4"
    result = complete("pair", {"h0": "ucx_perftest", "h1": client}, fabric=fabric)
    mebibytes = float(result.programs[1].output.partition("Final:")[2].split()[5])
    assert 0.85 < mebibytes * 2**20 * 8 / 100e9 < 1


@pytest.mark.parametrize(("fabric", "endpoint"), [("infiniband", "msg"), ("roce", "rdm")])
def test_libfabric_verifies(fabric, endpoint):
    command = f"fi_pingpong -p verbs -e {endpoint} -I 10 -S 4096 -c"
    result = complete("pair", server_and_client(command), fabric=fabric)
    assert "4k      10      =10" in result.programs[1].output
    assert result.totals.data_packets >= 20


@pytest.fixture(scope="module")
def allreduce(tmp_path_factory):
    return compiled("allreduce", tmp_path_factory.mktemp("mpi"), compiler="mpicc")


def test_mpi_sums_on_eight_hosts_and_repeats(allreduce, tmp_path):
    runs = [complete(on_star(8), {"all": str(allreduce)}, out=tmp_path / name) for name in "ab"]
    total = 36 * sum(at * at for at in range(32768))
    rows = [each.output.split() for each in runs[0].programs]
    assert [row[:2] for row in rows] == [[str(rank), str(total)] for rank in range(8)]
    # Each rank must send 2 x 7/8 of the vector, at 100 Gb/s.
    assert all(1 < float(row[2]) / (1.75 * 32768 * 64 / 100e9) < 8 for row in rows)
    assert runs[0].programs == runs[1].programs
    assert capture_bytes(tmp_path / "a") == capture_bytes(tmp_path / "b")


def test_an_abort_ends_every_rank(allreduce):
    result = rdmalab.run(on_star(), fabric="infiniband", commands={"all": f"{allreduce} 1"})
    assert [each.error for each in result.programs] == [
        "an MPI_Abort on h1",
        "MPI_Abort, with code 5",
    ]


def test_a_user_without_privilege_gets_the_same(tmp_path):
    require_commands("rping", "setpriv")
    prefix = ["setpriv", "--bounding-set=-all,+setfcap"] if os.geteuid() == 0 else []
    options = ["--on", "h0=rping -s -C 1", "--on", "h1=rping -c -a h0 -v -C 1", "--json"]
    done = rdmalab_command("run", "pair", *options, cwd=tmp_path, prefix=prefix)
    assert "rdma-ping-0" in json.loads(done.stdout)["programs"][1]["output"]


def test_the_library_has_no_warning_and_no_undefined_behaviour(tmp_path, monkeypatch):
    require_commands()
    flags = ["-Werror", "-fsanitize=undefined", "-fno-sanitize-recover=all"]
    library = build.compile_library(tmp_path, flags)
    monkeypatch.setattr(supervisor, "find_library", lambda: library)
    programs = [compiled("verbs", tmp_path, "-libverbs"), compiled("process", tmp_path)]
    commands = [("h0", str(each)) for each in programs] + server_and_client("ib_write_lat -R -n 5")
    assert not any("runtime error" in each.output for each in complete("pair", commands).programs)


@pytest.mark.parametrize(
    ("old", "new", "shortfall"),
    [
        ("", "", None),
        ("index >= DEPTH", "index >= DEPTH || (index && usleep(10))", "reached only"),
        ("address + index * MESSAGE_BYTES", "address", "same checksum"),
        ("qp_access_flags = IBV_ACCESS_REMOTE_WRITE", "qp_access_flags = 0", "remote access error"),
        ("        exit(1);", "", "With the link cut"),
    ],
)
def test_the_labs_check_tells_programs_apart(old, new, shortfall, tmp_path):
    require_commands("cc")
    lab = find_lab("verbs")
    # The longest cable and the smallest messages leave the least room.
    lab = replace(
        lab, choices={**lab.choices, "delay_ns": [3000], "message_kib": [6], "mtu": [1024]}
    )
    source = solution_files(lab, "1")["transfer.c"]
    assert old in source
    (tmp_path / "transfer.c").write_text(source.replace(old, new))
    with experiment_for(lab, "1") as experiment:
        found = lab.tasks[0].judge(experiment, tmp_path / "transfer.c")
    assert shortfall in found if shortfall else found is None
