import csv
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import rdmalab
from emu.scenario.load.errors import ScenarioError
from rdmalab.runs.source import load_source
from rdmalab.study.batch import Workers
from rdmalab.study.sweep import execute_sweep, parse_axes
from support.command import COMMAND, rdmalab_command
from support.shell import wait_until

SCENARIO = """
[topology]
kind = "star"
hosts = 3

[[workload]]
kind = "incast"
senders = 2
size = "16KiB"
"""
GRID = ["fabric.kind=roce,infiniband", "workload.size=8KiB,32KiB"]

# Run number 2 of a sweep over `step` ends its own process, or waits, while `trap` is there.
PROGRAM = """
import os, pathlib, time

async def main(host, step, trap, action):
    trap = pathlib.Path(trap)
    if step == 2 and trap.exists():
        if action != "always die":
            trap.unlink()
        time.sleep(60) if action == "wait" else os._exit(9)
    return step
"""


def sweep(folder, vary, seeds=None, text=SCENARIO, **workers):
    (folder / "s.toml").write_text(text)
    source, axes = load_source(folder / "s.toml"), parse_axes(vary)
    return execute_sweep(source, axes, seeds, {}, Workers(**{"jobs": 1, **workers}), folder / "out")


def trapped(folder, action):
    (folder / "program.py").write_text(PROGRAM)
    (folder / "trap").touch()
    return f"""{SCENARIO}
[[workload]]
kind = "program"
host = "h0"
path = "program.py"
args = {{ step = 0, trap = '{folder / "trap"}', action = "{action}" }}
"""


STEPS = ["workload.1.args.step=1,2,3"]


@contextmanager
def started(*arguments, cwd):
    process = subprocess.Popen(arguments, cwd=cwd, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A scheduler and two workers, each a process of its own. A lost one is not replaced."""
    folder = tmp_path_factory.mktemp("dask")
    file = folder / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    shared += ["--scheduler-file", str(file)]
    dask = [sys.executable, "-m", "dask"]
    with ExitStack() as stack:
        stack.enter_context(started(*dask, "scheduler", "--port", "0", *shared, cwd=folder))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        for _ in range(2):
            worker = ["worker", "--no-nanny", "--nthreads", "1", "--local-directory", str(folder)]
            stack.enter_context(started(*dask, *worker, *shared, cwd=folder))
        yield json.loads(file.read_text())["address"]


def test_the_command_prints_the_grid_in_order_and_writes_it_as_csv(cli, tmp_path):
    (tmp_path / "s.toml").write_text(SCENARIO)
    options = ["--vary", GRID[0], "--vary", GRID[1], "--seeds", 2, "--jobs", 1]
    done = cli("sweep s.toml", *options, "--out", "o", "--json")
    assert done.status == 0, done.err
    printed = json.loads(done.out)
    assert list(printed) == ["format", "runs"]
    expected = [
        {"fabric.kind": fabric, "workload.size": size, "seed": seed}
        for fabric in ("roce", "infiniband")
        for size in ("8KiB", "32KiB")
        for seed in (1, 2)
    ]
    assert [run["settings"] for run in printed["runs"]] == expected
    with (tmp_path / "o/sweep.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for settings, row in zip(expected, rows, strict=True):
        alone = rdmalab.run(tmp_path / "s.toml", settings=settings)
        assert row["digest"] == alone.digest
        assert float(row["incast.max_ns"]) == max(flow.fct_ns for flow in alone.flows)
    table = cli("sweep s.toml", *options, "--out", "o")
    assert "reusing 8 of 8 runs" in table.err
    assert table.out.count("complete") == 4


def test_one_process_a_pool_and_dask_write_the_same_bytes(tmp_path, scheduler):
    written = []
    for name, workers in {"one": {}, "pool": {"jobs": 2}, "dask": {"scheduler": scheduler}}.items():
        (folder := tmp_path / name).mkdir()
        assert len(sweep(folder, GRID, seeds=2, **workers)) == 8
        written.append([(folder / "out" / f).read_bytes() for f in ("result.json", "sweep.csv")])
    assert written[0] == written[1] == written[2]


@pytest.mark.parametrize("where", ["pool", "dask"])
@pytest.mark.sample(2)
def test_a_lost_worker_loses_no_run(tmp_path, where, scheduler):
    address = scheduler if where == "dask" else None
    results = sweep(tmp_path, STEPS, text=trapped(tmp_path, "die"), jobs=2, scheduler=address)
    assert not (tmp_path / "trap").exists()
    assert [result.programs[0].value for result in results] == [1, 2, 3]


def test_a_run_that_takes_down_every_worker_is_named_after_the_rest_are_kept(tmp_path):
    with pytest.raises(ScenarioError, match=r"step=2 was lost.*2 of 3 runs are kept"):
        sweep(tmp_path, STEPS, text=trapped(tmp_path, "always die"), jobs=2)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_an_interrupted_sweep_resumes(tmp_path):
    (tmp_path / "s.toml").write_text(trapped(tmp_path, "wait"))
    arguments = ["sweep", "s.toml", "--vary", STEPS[0], "--jobs", "2", "--out", "o", "--json"]
    with started(*COMMAND, *arguments, cwd=tmp_path) as process:
        wait_until(lambda: len(list(tmp_path.glob("o/runs/*.json"))) == 2)
        wait_until(lambda: not (tmp_path / "trap").exists())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    done = rdmalab_command(*arguments, cwd=tmp_path)
    assert "reusing 2 of 3 runs" in done.stderr
    assert [run["programs"][0]["value"] for run in json.loads(done.stdout)["runs"]] == [1, 2, 3]


def test_nothing_is_reused_from_a_changed_scenario_or_a_damaged_file(tmp_path):
    notes = []
    first = sweep(tmp_path, ["seed=1,2"])
    changed = sweep(tmp_path, ["seed=1,2"], text=SCENARIO.replace("16", "4"), on_note=notes.append)
    assert [result.flows[0].bytes for result in changed] == [4096, 4096]
    for file in tmp_path.glob("out/runs/*"):
        file.write_bytes(file.read_bytes()[:100])
    assert sweep(tmp_path, ["seed=1,2"], on_note=notes.append) == first
    assert not notes


def test_nothing_is_reused_from_a_changed_program(tmp_path):
    text = trapped(tmp_path, "die")
    assert sweep(tmp_path, ["seed=1"], text=text)[0].programs[0].value == 0
    (tmp_path / "program.py").write_text(PROGRAM.replace("return step", "return 'edited'"))
    assert sweep(tmp_path, ["seed=1"], text=text)[0].programs[0].value == "edited"


def test_a_wide_row_stays_on_one_line_in_a_pipe(tmp_path):
    name = "a-workload-" * 8
    (tmp_path / "s.toml").write_text(SCENARIO)
    options = ["--vary", f"workload.name={name}", "--jobs", "1"]
    done = rdmalab_command("sweep", "s.toml", *options, cwd=tmp_path)
    assert [name, "complete"] in [line.split()[:2] for line in done.stdout.splitlines()]


def test_values_may_hold_commas():
    axes = parse_axes(["a=[3],[3, 4]", 'b = "x,[y", 1MiB, 2,', "c={ k = 1, j = 2 }"])
    assert axes == {"a": [[3], [3, 4]], "b": ["x,[y", "1MiB", 2], "c": [{"k": 1, "j": 2}]}


@pytest.mark.parametrize(
    ("vary", "seeds", "message"),
    [
        (["switch.buffer"], None, "expected KEY=A,B"),
        (["seed=1", "seed=2"], None, "given twice"),
        (["seed=1,2"], 2, "either --seeds"),
        (["switch.bufer=1MiB"], None, "did you mean 'buffer'"),
        (["fabric=roce,roec"], None, "did you mean 'roce'"),
        (["nic.ack_every=1,2"], 10**6, "the limit is"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(tmp_path, vary, seeds, message):
    with pytest.raises(ScenarioError, match=message):
        sweep(tmp_path, vary, seeds)
    assert not (tmp_path / "out").exists()
