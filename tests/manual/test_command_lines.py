"""Runs each page's command lines in order, in one folder, and those of every --help."""

import os
import re
import shlex
from pathlib import Path

import pytest

from rdmalab.cli.main import invoke
from support.command import rdmalab_command
from support.commands import require_commands
from support.environment import require_tool
from support.manual import PAGES, CommandLine, command_lines, commands, tokens
from support.shell import require_live

# By a part of the line.
CANNOT_RUN = {
    "mine/device.toml": "tests/conform runs that page whole, with its edit",
    "./allreduce": "needs an MPI program; tests/interop builds one",
    "--scheduler": "needs a Dask cluster; tests/study starts its own",
    "--controller": "needs a Ryu; tests/interop starts its own",
    "RDMALAB_RYU_PYTHON": "the same",
    "--tables tables.txt": "needs a cluster's tables; tests/routes has some",
    "docs/findings/": "takes minutes; test_findings.py loads the files and runs the cheapest",
    "compare purchase-2048": "takes long; choose-a-fabric.md's commands run it with a tiny model",
    " llama-2048": "takes long; tests/workloads runs it with a narrower model",
    " moe-2048": "the same",
    "--fabric tcp --linux": "needs nc; tests/runners/shell makes the same exchange",
}
EXITS_1 = (
    "routes deadlock --path",
    "run livelock",
    "--out harm",
    "ib_send_bw -u",
    "rdmalab lab check",
    "rdmalab lab grade",
    "--baseline",
)
OUTPUT_VARIES = ("doctor", "rdmalab lab check", "topology cluster.txt")
PLACEHOLDERS = {"SCENARIO": "write", "SCENARIO-OR-FILE": "write", "FILE": "saved.txt"}
TINY_LLM = " ".join(
    f"--set {each}"
    for each in [
        *("topology.hosts=8", "topology.rails=1", "topology.radix=6"),
        *("workload.tp=1", "workload.pp=2", "workload.microbatches=2", "workload.sequence=8"),
        *("workload.layers=2", "workload.hidden=16", "workload.ffn=16", "workload.vocabulary=16"),
    ]
)
SHRUNK = {
    "run purchase.toml": TINY_LLM,
    "compare purchase.toml": f"{TINY_LLM} --set study.seeds=1 --jobs 1 --fabrics infiniband,uet"
    " --set study.growth.0.set={topology.hosts=24}",
    "compare ai-cluster": "--fabrics uet --set study.seeds=1 --set workload.size=1MiB --jobs 1",
    "sweep ": "--set workload.size=64KB --jobs 1",
    "tune ": "--budget 6 --set workload.size=64KB --jobs 1",
    "-baseline": "--set study.seeds=1 --jobs 1",
}
# Others would write hundreds of megabytes.
CAPTURED = ("write", "loss")


def help_examples():
    examples = (re.search(r"Example: (rdmalab.*)", each.help or "") for each in commands().values())
    return [CommandLine(example[1]) for example in examples if example]


LINES = {page: lines for page in PAGES if (lines := command_lines(page))}
_ON_A_PAGE = {line.text for lines in LINES.values() for line in lines}
LINES["--help"] = [line for line in help_examples() if line.text not in _ON_A_PAGE]


@pytest.mark.large
@pytest.mark.manual
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.interop] * (page == "run-your-program.md"))
        for page in LINES
    ],
)
def test_the_command_lines_run(page, folder, capfd):
    for line in LINES[page]:
        if line.text.startswith("cd "):
            os.chdir(line.text.split()[1])
        elif not any(part in line.text for part in CANNOT_RUN):
            status, output, errors = run(line, capfd)
            assert status == any(part in line.text for part in EXITS_1), f"{line.text}\n{errors}"
            if not any(part in line.text for part in OUTPUT_VARIES):
                printed = [text.rstrip() for text in output.splitlines()]
                shown = [text for text in line.shown if not text.startswith("Captures:")]
                assert [text for text in shown if text not in printed] == [], line.text


def run(line, capfd):
    text, _, saved_as = line.text.partition(" > ")
    text += "".join(f" {more}" for part, more in SHRUNK.items() if part in line.text)
    arguments = [PLACEHOLDERS.get(word, word) for word in shlex.split(text)[1:]]
    if arguments[0] in ("run", "compare") and arguments[1] not in CAPTURED:
        arguments += ["--capture", "none"] if "--capture" not in arguments else []
    if arguments[0] == "shell" or "--live" in arguments:
        require_live()
    if "--on" in arguments or "perftest" in arguments:
        require_commands("ib_write_bw")
    if arguments[0] == "exec":
        require_tool("ibnetdiscover")
    if "--tcpdump" in arguments or line.typed:
        require_tool("tcpdump")
    if arguments[0] in ("shell", "exec", "doctor") or "--live" in arguments:
        done = rdmalab_command(*arguments, cwd=".", input="\n".join([*line.typed, ""]))
        status, output, errors = done.returncode, done.stdout, done.stderr
    else:  # in this process, which spares an interpreter's start
        capfd.readouterr()
        status = invoke(arguments)
        output, errors = capfd.readouterr()
    if saved_as:
        Path(saved_as).write_text(output, encoding="utf-8")
    return status, output, errors


def test_every_exception_is_still_needed():
    texts = "\n".join(line.text for lines in LINES.values() for line in lines)
    assert [p for p in (*CANNOT_RUN, *EXITS_1, *OUTPUT_VARIES, *SHRUNK) if p not in texts] == []


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_every_help_has_an_example_of_its_command(words, capsys):
    assert invoke([*words, "--help"]) == 0
    assert " ".join(["Example: rdmalab", *words]) in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_that_a_page_names_exist(page):
    known = commands()
    options = {name for each in known.values() for param in each.params for name in param.opts}
    for token in tokens(page):
        if token.type == "code_inline" and (match := re.match(r"rdmalab (\w+)", token.content)):
            assert (match[1],) in known
            assert set(re.findall(r" (--[\w-]+)", token.content.split(" -- ")[0])) <= options


@pytest.mark.parametrize("words", [[], ["lab"]])
def test_help_groups_every_command_and_cuts_no_summary(words, capsys):
    assert invoke([*words, "--help"]) == 0
    listed = capsys.readouterr().out.split("Options:")[1]
    assert "..." not in listed and ("Commands:" in listed) == bool(words)
