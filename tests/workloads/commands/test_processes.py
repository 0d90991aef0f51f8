"""Virtual time, the sandbox and the verdicts. programs/process.c checks itself."""

import json
import os
import subprocess
import sys
from itertools import count

import pytest

import rdmalab
from emu.workloads.commands import build, proc
from rdmalab.cli.main import invoke
from support.commands import compiled, complete, on_star, require_commands
from support.shell import processes_working_in, wait_until


def run(command, **keys):
    require_commands()
    return rdmalab.run(
        on_star(workload=[{"kind": "command", "host": "h0", "run": command, **keys}])
    )


@pytest.mark.parametrize("case", ["clocks", "computing", "threads", "signals", "children"])
def test_waits_take_exactly_their_virtual_time(process, case):
    assert run(f"{process} {case}").programs[0].output == f"{case} passed\n"


def test_a_host_has_the_namespace_numbers_of_a_machine_of_its_own(process):
    assert run(f"{process} namespaces").programs[0].output == "namespaces passed\n"


@pytest.mark.parametrize(
    ("case", "verdict", "reason", "exit_code"),
    [
        ("crash", "failed", "failed with a signal, Segmentation fault", -11),
        ("deadlock", "stalled", "did not finish: it waits for another thread", None),
        ("spin", "stalled", "did not finish: it spins on its memory", None),
        ("busy", "failed", "failed with a spin: it ran for 0.1 s of CPU", -9),
        ("chatter", "failed", "failed with a spin", -9),
        ("stop", "failed", "failed with a hang: it was stopped", -9),
    ],
)
def test_what_goes_wrong_is_named(process, case, verdict, reason, exit_code):
    limit = {} if verdict == "stalled" else {"compute_limit": "100ms"}
    result = run(f"{process} {case}", **limit)
    (program,) = result.programs
    assert (result.verdict, program.exit_code) == (verdict, exit_code)
    assert f"process on h0 {reason}" in result.reason
    assert program.output.startswith("about to") == (case in ("crash", "deadlock"))
    assert len(program.output) < 2**20 + 100


def test_the_machines_load_and_cpu_times_stay_hidden(process):
    assert run(f"{process} usage").programs[0].output == "usage passed\n"


def test_a_short_wait_for_the_disk_after_long_computing_is_no_hang(process, monkeypatch):
    """On a busy machine a thread is long runnable, and may then be seen in any state."""
    real, looks = proc.activity, count()

    def activity(tid):
        found = real(tid)
        return found._replace(state="D") if found.state == "R" and next(looks) % 2 else found

    monkeypatch.setattr(proc, "activity", activity)
    monkeypatch.setattr("emu.workloads.commands.scheduler._SLOW_DISK_SECONDS", 0)
    assert "failed with a spin" in run(f"{process} busy", compute_limit="50ms").reason


def test_a_static_binary_is_named(tmp_path):
    static = compiled("process", tmp_path, "-static")
    assert "process on h0 failed with a static binary" in run(f"{static} clocks").reason


@pytest.mark.parametrize(
    "command", ["tail -f -s 0.5 ---disable-inotify /etc/hosts", "while :; do sleep 0.5; done"]
)
def test_a_program_that_only_sleeps_ends_as_a_stall(command, monkeypatch):
    require_commands()
    monkeypatch.setattr("emu.workloads.commands.scheduler.MOST_SLEEPS", 10)
    assert run(command).reason.endswith("it sleeps")


def test_a_loop_of_short_processes_ends_as_a_spin():
    assert "a spin" in run("while :; do /bin/true; done", compute_limit="50ms").reason


def test_a_program_still_finds_libraries_by_its_own_search_path(tmp_path):
    require_commands("cc")
    (tmp_path / "lib").mkdir()
    source = '#include <dlfcn.h>\nint main() { return !dlopen("libmine.so", RTLD_NOW); }'
    for flags in (
        ["-shared", "-o", "lib/libmine.so"],
        ["-Wl,-rpath,$ORIGIN/lib,--enable-new-dtags"],
    ):
        subprocess.run(
            ["cc", "-xc", "-", *flags], input=source, text=True, cwd=tmp_path, check=True
        )
    assert run(str(tmp_path / "a.out")).verdict == "complete"


def test_a_script_runs_its_programs_in_virtual_time(tmp_path):
    (script := tmp_path / "script").write_text("timeout $1 sleep 500 &\nwait $!\necho $?\n")
    script.chmod(0o755)
    result = run(f"{script} 90")
    assert (result.programs[0].output, round(result.programs[0].end_ns / 1e9)) == ("124\n", 90)
    assert not result.warnings


def test_programs_see_only_their_own_host():
    script = "hostname ; ls /sys/class/net /sys/class/infiniband; getent hosts h1 example.org; true"
    result = complete(on_star(), {"h1": script}, fabric="roce")
    assert result.programs[0].output.split() == [
        *("h1", "/sys/class/infiniband:", "rdmalab0", "/sys/class/net:", "eth0", "lo"),
        *("10.0.0.2", "h1"),
    ]


def test_ranks_know_their_places():
    result = complete(
        on_star(3), [("h2,h0", "printenv RDMALAB_RANK RDMALAB_HOSTS"), ("all", "true")]
    )
    assert [(each.host, each.output) for each in result.programs] == [
        *(("h2", "0\nh2,h0\n"), ("h0", "1\nh2,h0\n")),
        *((host, "") for host in ("h0", "h1", "h2")),
    ]


def test_bulk_data_through_sockets_is_pointed_out():
    script = (
        "import socket, sys\n"
        "if socket.gethostname() == 'h0':\n"
        "    print(len(socket.create_server(('', 9)).accept()[0].makefile('rb').read()))\n"
        "else:\n"
        "    socket.create_connection(('h0', 9)).sendall(bytes(3_000_000))"
    )
    result = complete(on_star(), {"all": f'{sys.executable} -IS -c "{script}"'})
    assert result.programs[0].output == "3000000\n"
    assert "h1 sent 3," in result.warnings[0] and "do not cross the fabric" in result.warnings[0]


def test_nothing_outlives_the_run(process, tmp_path):
    open_files = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for case in ("daemonise", "deadlock"):
        run(f"{process} {case}", folder=str(tmp_path))
        assert not processes_working_in(tmp_path)
    # The collector may meanwhile close what earlier tests left open.
    assert len(os.listdir("/proc/self/fd")) <= open_files  # noqa: PTH208


def test_nothing_outlives_an_emulator_that_is_killed(process, tmp_path):
    (folder := tmp_path / "work").mkdir()
    scenario = on_star(workload=[{"kind": "command", "host": "h0", "run": f"{process} busy"}])
    scenario["workload"][0]["folder"] = str(folder)
    script = f"import rdmalab; rdmalab.run({scenario})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as emulator:
        try:
            wait_until(lambda: processes_working_in(folder))
        finally:
            emulator.kill()
    wait_until(lambda: not processes_working_in(folder))


def test_a_scenarios_command_runs_in_its_folder_and_an_option_s_in_ours(
    tmp_path, monkeypatch, capfd
):
    require_commands()
    (tmp_path / "far").mkdir()
    (tmp_path / "far/s.toml").write_text(
        'topology = {kind = "star", hosts = 2}\n'
        'workload = [{kind = "command", host = ["H0"], run = "pwd", start = "1ms"}]\n'
    )
    monkeypatch.chdir(tmp_path)
    assert invoke(["run", "far/s.toml", "--on", "h1=A='b c' printenv A PWD", "--json"]) == 0
    first, second = json.loads(capfd.readouterr().out)["programs"]
    assert (first["output"], first["start_ns"]) == (f"{tmp_path}/far\n", 1e6)
    assert (second["function"], second["output"]) == ("printenv", f"b c\n{tmp_path}\n")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("true", "write HOST=COMMAND"),
        ("h7=true", "unknown host 'h7'"),
        ("s0=true", "s0 is a switch"),
        ("=true", "name from 1 to 256 hosts"),
        ("h0=", "name a program"),
        ("h0=nonesuch", "there is no program nonesuch on PATH"),
        ("h0=./notes", "it is not executable"),
        ("h0=mine", "write ./mine"),
        ("h0=./dos", "has Windows line ends"),
        ("h0=./orphan", "needs /no/such, which is missing"),
        ("h0=./foreign", "not a program for Linux on x86-64"),
        ("h0=echo 'a", "no closing quotation"),
        ("h0=mpirun -n 2 a.out", "rdmalab starts the ranks in place of mpirun"),
    ],
)
def test_a_bad_command_is_refused(option, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").touch()
    starts = {"mine": b"", "dos": b"#!/bin/sh\r\n", "orphan": b"#!/no/such\n", "foreign": b"MZ\0"}
    for name, start in starts.items():
        (tmp_path / name).write_bytes(start)
        (tmp_path / name).chmod(0o755)
    assert invoke(["run", "pair", "--on", option]) == 2
    assert message in " ".join(capfd.readouterr().err.split())


def test_without_a_compiler_or_a_library_the_cure_is_named(tmp_path, monkeypatch):
    require_commands()
    monkeypatch.setattr(build, "library_name", lambda: "absent.so")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "false")
    with pytest.raises(rdmalab.ScenarioError, match=r"true on h0 cannot run .* libibverbs-dev"):
        run("true")


def test_another_system_is_told_so(monkeypatch):
    monkeypatch.setattr(build.platform, "machine", lambda: "arm64")
    with pytest.raises(rdmalab.ScenarioError, match="commands need Linux on x86-64"):
        rdmalab.run("pair", commands={"h0": "exit"})


def test_the_fixture_runs_commands_and_shows_what_they_printed(rdma_run):
    require_commands()
    assert (
        rdma_run("pair", commands={"h0": "exit 3;"}, verdict="failed").result.programs[0].exit_code
        == 3
    )
    with pytest.raises(AssertionError, match="exit code 3\nh0: oh dear"):
        rdma_run("pair", commands={"h0": "echo oh dear; exit 3"})
