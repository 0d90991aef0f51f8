"""libibverbs and librdmacm, as a C program meets them. programs/verbs.c checks itself."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import rdmalab
from emu.runners.tools.installation import search_path
from emu.workloads.commands import abi
from emu.workloads.commands.build import find_library
from emu.workloads.commands.ibverbs import IbVerbs
from support.captures import capture_bytes
from support.commands import (
    PROGRAMS,
    compiled,
    complete,
    on_star,
    require_commands,
    server_and_client,
)
from support.environment import missing
from support.scenarios import WIRES
from support.shell import require_live
from support.tshark import tshark_rows

PINGPONG = "ibv_rc_pingpong -n 3 -c"


@pytest.mark.parametrize("fabric", WIRES)
def test_the_calls_do_what_their_man_pages_say(verbs, fabric):
    result = complete(on_star(), {"h0": str(verbs)}, fabric=fabric)
    cases = re.findall(r"CASE\((\w+), 1\)", (PROGRAMS / "verbs.c").read_text())
    assert result.programs[0].output.split()[::2] == cases
    assert result.programs[0].exit_code == 0 and not result.warnings


@pytest.mark.parametrize("case", ["port_events", "sends_while_the_link_is_down"])
@pytest.mark.parametrize("fabric", WIRES)
def test_a_program_learns_that_its_own_link_is_down(verbs, fabric, case):
    cut = {"kind": "link-down", "link": ["h1", "s0"], "at": "1ms", "until": "2ms"}
    complete(on_star(fault=[cut]), {"h1": f"{verbs} {case}"}, fabric=fabric)


def test_a_write_that_may_have_been_seen_late_is_pointed_out(verbs):
    [warning] = complete(on_star(), {"h0": f"{verbs} long_watch_with_a_clock"}).warnings
    assert warning.startswith("verbs on h0 read the clock in a loop while a peer wrote")


def test_processes_that_share_memory_see_each_others_peers_writes(verbs):
    complete(on_star(), {"h0": f"{verbs} shared_memory"})


def test_sends_that_need_no_call_leave_when_those_with_one_do(verbs, tmp_path, monkeypatch):
    """A process with two threads makes a call for each."""
    post_send, calls = IbVerbs.ibv_post_send, []

    def counted(self, thread, handle, batch, length, out):
        calls[-1] += 1
        return post_send(self, thread, handle, batch, length, out)

    monkeypatch.setattr(IbVerbs, "ibv_post_send", counted)
    for case in ("stream_of_sends", "stream_beside_a_thread"):
        calls.append(0)
        complete(on_star(), {"h0": f"{verbs} {case}"}, out=tmp_path / case)
    alone, beside = map(capture_bytes, sorted(tmp_path.iterdir()))
    assert alone == beside
    assert calls[1] == 20 * 10 + 5 and calls[0] < calls[1] / 3


def test_a_crash_right_after_sends_is_the_programs_failure(verbs):
    result = rdmalab.run(on_star(), commands={"h0": f"{verbs} crash_after_sends"})
    assert result.reason == "verbs on h0 failed with a signal, Illegal instruction"


def test_more_reads_than_the_peer_agreed_to_fail_and_are_pointed_out(verbs):
    two, none = complete(on_star(), {"h1": f"{verbs} too_many_reads"}).warnings
    assert "verbs on h1 had more READs and atomics outstanding" in two
    assert "max_dest_rd_atomic, 2;" in two and "max_dest_rd_atomic, 0;" in none


def test_ibstat_follows_the_link():
    require_commands()
    ibstat = shutil.which("ibstat", path=search_path()) or missing("ibstat is not installed")
    cut = {"kind": "link-down", "link": ["h1", "s0"], "at": "1ms"}
    script = {"h1": f"{ibstat} -s; {ibstat} rdmalab0 1; sleep 1; {ibstat} rdmalab0 1"}
    result = rdmalab.run(on_star(fault=[cut]), fabric="infiniband", commands=script)
    device, before, after = " ".join(result.programs[0].output.split()).split("Port 1:")
    assert "Number of ports: 1" in device and "Node GUID: 0x020000fffe000002" in device
    assert "Active Physical state: LinkUp Rate: 100 Base lid: 2 LMC: 0 SM lid: 1" in before
    assert "Down Physical state: Polling" in after and "Link layer: InfiniBand" in after


def test_a_call_that_we_lack_is_named(verbs):
    result = rdmalab.run(on_star(), commands={"h1": f"{verbs} multicast"})
    assert result.reason == (
        "verbs on h1 failed with exit code 1 (ibv_attach_mcast is not supported)"
    )
    assert result.warnings == ["verbs on h1 asked for ibv_attach_mcast, which is not supported"]


@pytest.mark.parametrize(
    ("case", "call"), [("unarmed", "ibv_get_cq_event"), ("port_events", "ibv_get_async_event")]
)
def test_a_wait_for_an_event_names_its_call(verbs, case, call):
    assert rdmalab.run(on_star(), commands={"h1": f"{verbs} {case}"}).reason.endswith(f"in {call}")


def test_a_refusal_gives_its_reason():
    require_commands("ibv_rc_pingpong")
    result = rdmalab.run(on_star(), fabric="roce", commands=server_and_client(PINGPONG))
    assert "ibv_modify_qp refused: RoCE needs is_global and a GID" in result.reason


def test_the_layouts_are_the_headers(tmp_path):
    require_commands("cc")
    names = {abi.QpAttr: "ibv_qp_attr", abi.QpInitAttr: "ibv_qp_init_attr"}
    names |= {abi.DeviceAttr: "ibv_device_attr", abi.PortAttr: "ibv_port_attr"}
    names |= {abi.KernelQpAttr: "ib_uverbs_qp_attr", abi.AhAttr: "ibv_ah_attr"}
    in_grh = ("dgid", "flow_label", "sgid_index", "hop_limit", "traffic_class")
    facts = [
        f"offsetof(struct {name}, {'grh.' * (field in in_grh)}{field})"
        f" == {getattr(kind, field).offset}"
        for kind, name in names.items()
        for field, _ in kind._fields_
        if (kind, field) != (abi.KernelQpAttr, "cap")
    ]
    facts += [f"IBV_QP_{each.name} == {each.value}" for each in abi.Mask]
    facts += [f"IBV_EVENT_{each.name} == {each.value}" for each in abi.Event]
    facts += [f"IBV_QPS_{each.name} == {each.value}" for each in abi.State]
    source = "#include <infiniband/verbs.h>\n"
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    done = subprocess.run(["cc", "-xc", "-fsyntax-only", "-"], input=source, text=True)
    assert done.returncode == 0


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_every_export_is_defined(name):
    def exports(path):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
        # The private ones are for providers, which never get a device.
        return set(re.findall(r"(?m) T (\w+)(?:@@?(?!IBVERBS_PRIVATE)[\w.]+)?$", listing))

    require_commands("nm")
    system = Path("/usr/lib/x86_64-linux-gnu", name)
    theirs = exports(system) if system.exists() else missing(f"{name} is not installed")
    assert len(theirs) > 60 and theirs - exports(find_library()) == set()


@pytest.mark.parametrize(
    ("fabric", "options", "fields", "expected"),
    [
        ("roce", "-g 3", ("ip.src", "ip.dsfield.dscp"), ("10.0.0.2", "26")),
        ("roce", "-g 0 -l 5", ("ipv6.src", "ipv6.tclass.dscp"), ("fe80::200:ff:fe00:2", "42")),
        ("infiniband", "-l 1 -m 256", ("infiniband.lrh.sl", "data.len"), ("1", "256")),
    ],
)
def test_attributes_reach_the_wire(fabric, options, fields, expected, tmp_path):
    commands = server_and_client(f"{PINGPONG} {options}")
    result = complete(on_star(), commands, fabric=fabric, out=tmp_path)
    first = "infiniband.bth.opcode == 0"
    assert tuple(tshark_rows(tmp_path / "captures/h1.pcapng", first, *fields)[0]) == expected
    assert any("priority 5, which pfc" in each for each in result.warnings) == ("-l 5" in options)


@pytest.mark.parametrize("fabric", WIRES)
def test_rping_verifies_its_data_through_loss(fabric):
    faults = [
        {"kind": "drop", "link": [host, "s0"], "opcode": opcode, "nth": [1]}
        for host, opcode in (("h1", "UD_SEND_ONLY"), ("h0", "RC_RDMA_WRITE_ONLY"))
    ]
    commands = {"h0": "rping -s -V -C 2", "h1": "rping -c -a h0 -V -v -C 2"}
    result = complete(on_star(fault=faults), commands, fabric=fabric)
    assert result.programs[1].output.count("ping data: rdma-ping-") == 2
    assert (result.totals.drops, result.totals.retransmitted) == (2, 1)


def test_a_host_on_which_nothing_listens_rejects():
    require_commands("rping")
    result = rdmalab.run(on_star(), commands={"h0": "rping -c -a h1"})
    assert "RDMA_CM_EVENT_REJECTED, error 8" in result.programs[0].output
    assert result.reason.endswith("(RDMA CM: nothing listens on port 7174)")


def test_an_address_that_no_host_has_is_the_cause():
    require_commands("rping")
    result = rdmalab.run(on_star(), commands={"h0": "rping -c -a 10.0.0.77"})
    assert result.reason.endswith("(RDMA CM: no host answered for the address)")


def test_both_ends_leave_time_wait(tmp_path):
    complete(on_star(), {"all": str(compiled("time_wait", tmp_path, "-lrdmacm", "-libverbs"))})


async def rejecting(host):
    (await host.next_request(7174)).reject()


def test_a_command_meets_a_python_program():
    require_commands("rping")
    result = rdmalab.run(on_star(), programs={"h1": rejecting}, commands={"h0": "rping -c -a h1"})
    assert "RDMA_CM_EVENT_REJECTED, error 28" in result.programs[1].output
    assert "(RDMA CM: the peer rejected the connection)" in result.programs[1].error


@pytest.mark.interop
def test_a_live_run_beside_a_flow_is_the_embedded_one(tmp_path):
    require_live()
    flow = {"kind": "flow", "src": "h2", "dst": "h0", "size": "100KB", "start": "100us"}
    commands = server_and_client(f"{PINGPONG} -g 3")
    require_commands("ibv_rc_pingpong", "rping")
    commands.append(("h2", "rping -s"))  # which is still waiting at the end
    runs = [
        rdmalab.run(
            on_star(3, workload=[flow]), commands=commands, live=live, out=tmp_path / str(live)
        )
        for live in (False, True)
    ]
    assert [each.exit_code for each in runs[1].programs] == [0, 0, None]
    assert runs[0].programs == runs[1].programs
    assert capture_bytes(tmp_path / "False") == capture_bytes(tmp_path / "True")
