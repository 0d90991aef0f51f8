"""Runs real programs on the fabric."""

import subprocess
from functools import cache

import rdmalab
from emu.workloads.commands.build import Unavailable, find_library
from support.environment import REPOSITORY, missing, require_tool
from support.scenarios import star

PROGRAMS = REPOSITORY / "tests/workloads/commands/programs"


def on_star(hosts=2, **tables):
    return {"topology": star(hosts), **tables}


@cache
def _obstacle():
    try:
        find_library()
        rdmalab.run(on_star(), commands={"h0": "true"})
    except (Unavailable, rdmalab.ScenarioError) as error:
        return str(error)


def require_commands(*tools):
    if reason := _obstacle():
        missing(reason)
    for tool in tools:
        require_tool(tool)


def compiled(name, folder, *flags, compiler="cc"):
    require_commands(compiler)
    made = folder / name
    command = [compiler, "-D_GNU_SOURCE", PROGRAMS / f"{name}.c", "-o", made, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if "No such file" in done.stderr:
        missing(f"{name}.c needs headers that are not installed: {done.stderr}")
    assert done.returncode == 0, done.stderr
    return made


def server_and_client(command):
    return [("h0", command), ("h1", f"{command} h0")]


def complete(scenario, commands, **options):
    pairs = commands.items() if isinstance(commands, dict) else commands
    require_commands(*(run.split()[0] for _, run in pairs))
    result = rdmalab.run(scenario, commands=commands, **options)
    printed = "\n".join(each.output[-2000:] for each in result.programs)
    assert result.verdict == "complete", f"{result.reason}\n{printed}"
    return result


def perftest_row(program):
    """The figures under the table's heading."""
    table = program.output.partition("#bytes")[2].splitlines()
    return [float(word) for word in table[1].split()]
