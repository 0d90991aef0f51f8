"""Programs under trio on the virtual clock, and how they are loaded and reported."""

import json
import re
import subprocess
import sys
import threading

import pytest
import trio

import rdmalab
from support import chatter
from support.environment import REPOSITORY
from support.scenarios import scenario, star

TWO = scenario(star(2))


def alone(program, **settings):
    return rdmalab.run(TWO, programs={"h0": program}, settings=settings)


def test_sleeps_and_timeouts_take_exact_virtual_time():
    async def program(host):
        times = []
        for seconds in (1e-9, 0.3e-6, 2.5, 60):
            await trio.sleep(seconds)
            times.append(host.now_ns)
        with trio.move_on_after(1e-3) as scope:
            await host.accept()
        return [*times, host.now_ns, scope.cancelled_caught, trio.current_time()]

    result = alone(program)
    assert result.verdict == "complete"
    end = 62_501_000_301
    assert result.programs[0].value == [
        1,
        301,
        2_500_000_301,
        end - 10**6,
        end,
        True,
        pytest.approx(end / 1e9),
    ]


def test_a_cancelled_receive_loses_no_message():
    async def client(host):
        queue_pair = await host.connect("h1")
        await trio.sleep(1e-3)
        await queue_pair.send(b"late")

    async def server(host):
        queue_pair = await host.accept()
        with trio.move_on_after(1e-4):
            await queue_pair.receive()
        await trio.sleep(2e-3)
        return (await queue_pair.receive()).data

    result = rdmalab.run(TWO, programs={"h0": client, "h1": server})
    assert (result.programs[1].value, result.totals.rnr_naks) == ("late", 0)


def test_trios_shuffle_follows_the_seed_and_is_left_as_it_was():
    def tickets(seed):
        programs = {"h0": chatter.client, "h1": chatter.server}
        result = rdmalab.run(TWO, programs=programs, settings={"seed": seed})
        assert (result.verdict, result.programs[1].output) == ("complete", "counter 6\n")
        return tuple(result.programs[0].value)

    before = (trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING, trio._core._run._r)
    assert len({tickets(1) for _ in range(10)}) == 1
    assert len({tickets(seed) for seed in range(10)}) > 5
    assert before == (trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING, trio._core._run._r)


def test_an_exception_names_its_line():
    async def program(host):
        async with trio.open_nursery():
            await host.connect("h11")

    result = alone(program)
    assert result.verdict == "failed"
    assert re.search(
        r"ValueError: unknown host 'h11'; did you mean 'h1'\? \(test_running.py, line",
        result.reason,
    )


async def waits_for_ever(host):
    try:
        await host.accept()
    finally:
        with trio.CancelScope(shield=True):
            await trio.sleep(0)


async def only_sleeps(host):
    while True:
        await trio.sleep(0.5)


@pytest.mark.parametrize("program", [waits_for_ever, only_sleeps])
def test_a_program_that_never_ends_is_stalled_and_leaves_no_thread(program):
    result = alone(program)
    assert (result.verdict, result.programs[0].status) == ("stalled", "unfinished")
    assert f"{program.__name__} on h0 did not finish" in result.reason
    for thread in threading.enumerate():
        if thread.name == "host programs":
            thread.join(10)
            assert not thread.is_alive()


def test_busy_polling_is_an_error_and_no_hang():
    async def program(host):
        queue_pair = host.queue_pair()
        while not queue_pair.poll():
            pass

    assert "no time passes while a program polls" in alone(program).reason


def test_the_manuals_program_runs(tmp_path):
    page = (REPOSITORY / "docs/reference/programs.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.S)[1]
    (tmp_path / "hello.py").write_text(code)
    done = subprocess.run(
        [sys.executable, "hello.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.endswith(", 'hello']\n"), done.stderr


def test_a_copy_of_the_counter_example_counts_to_ten_despite_a_lost_answer(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(cli("examples counter").out)
    result = json.loads(cli("run mine.toml --json").out)
    total, first, second = (program["value"] for program in result["programs"])
    assert (total, sorted(first + second)) == (10, list(range(10)))
    assert result["totals"]["retransmitted"] == 1


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "No such file"),
        ("async def main(host:", "is not valid Python"),
        ("def main(host): pass", "main must be an async def"),
        ("async def mian(host): pass", "unknown function 'main'; did you mean 'mian'?"),
    ],
)
def test_a_bad_file_is_refused_before_the_run(code, message, tmp_path):
    if code:
        (tmp_path / "mine.py").write_text(code)
    workload = {"kind": "program", "path": tmp_path / "mine.py", "host": "h0"}
    with pytest.raises(rdmalab.ScenarioError, match=re.escape(message)):
        rdmalab.run(scenario(star(2), workload))


def test_a_file_that_starts_a_run_when_loaded_is_told_to_guard_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import rdmalab\nasync def main(host): pass\nrdmalab.run('write')"
    )
    result = rdmalab.run(
        scenario(star(2), {"kind": "program", "path": tmp_path / "mine.py", "host": "h0"})
    )
    assert "put that under `if __name__" in result.reason


def test_a_live_run_cannot_take_a_closure():
    async def program(host):
        pass

    with pytest.raises(rdmalab.ScenarioError, match="top level of a file"):
        rdmalab.run(TWO, programs={"h0": program}, live=True)


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda host: host.connect("h1", data="hello"), "use its .encode()"),
        (lambda host: host.connect("h1", data=host.register(8)), "use its .buffer"),
        (lambda host: host.register("4KiB"), "or a number of them"),
        (lambda host: host.connect("h1").send(b"hello"), "is an `await` missing?"),
    ],
)
def test_a_common_slip_gets_its_fix(slip, advice):
    async def program(host):
        await slip(host)

    assert advice in alone(program).programs[0].error


def test_a_returned_object_is_described_without_its_address():
    async def program(_host):
        return object()

    assert alone(program).programs[0].value == "<object object>"
