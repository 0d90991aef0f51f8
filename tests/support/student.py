"""Works through a lab's handout as a student does: its commands, its filters, its answer sheet."""

import json
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

from typer.testing import CliRunner

from rdmalab.cli.main import app
from rdmalab.labs.catalog import find_lab
from rdmalab.labs.lab import solution_files
from support.command import rdmalab_command
from support.commands import require_commands
from support.shell import wait_until_listening
from support.tshark import tshark_rows

_STEP = re.compile(r"```sh\n(.*?)```(?:\s*```mininet\n(.*?)```)?|^> \*\*(\w+)\*\*", re.S | re.M)
_NEEDS_LINUX = ("rdmalab shell", "tcpdump", "python")
_HANDOUT_PORT = "6653"


def invoke(*arguments, status=0):
    """The command's output. It runs in this process, which saves starting one."""
    outcome = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.stdout


class Student:
    """Works in the current folder."""

    def __init__(self, name, seed):
        invoke("lab", "start", name, "--seed", seed, "--to", ".")
        self.handout = Path("handout.md").read_text()
        self.scenario = tomllib.loads(Path("scenario.toml").read_text())
        self.unused_filters = set(re.findall(r"```wireshark\n(.*)\n", self.handout))
        self.filters = list(self.unused_filters)
        lab = find_lab(name)
        solutions = solution_files(lab, seed)
        self._edits = {task.name: (task.file, solutions[task.file]) for task in lab.tasks}

    def _commands(self):
        """Each with its exit status and Mininet's input. Files are edited along the way."""
        for block, typed, question in _STEP.findall(self.handout):
            if question in self._edits:
                file, solution = self._edits[question]
                Path(file).write_text(solution)
            for line in block.splitlines():
                yield line.partition("#")[0].strip(), int(line.endswith("# exits 1")), typed

    def follow_on_any_laptop(self):
        *commands, last = (each[0] for each in _STEP.findall(self.handout) if each[0])
        assert commands and last == "rdmalab lab check\n"
        for command, status, _ in self._commands():
            if command.startswith("cc "):
                require_commands("cc")
                subprocess.run(shlex.split(command), check=True)
            elif not command.startswith((*_NEEDS_LINUX, "rdmalab lab")):
                invoke(*shlex.split(command)[1:], status=status)

    def follow_in_mininet(self):
        """What each command printed. A controller gets a free port in place of the handout's."""
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
        outputs = []
        with ExitStack() as stack:
            for command, status, typed in self._commands():
                if not command.startswith(_NEEDS_LINUX):
                    continue
                words = [str(port) if w == _HANDOUT_PORT else w for w in shlex.split(command)]
                words = [word.replace(f":{_HANDOUT_PORT}", f":{port}") for word in words]
                if words[0] == "python":
                    _start_controller(stack, words[1:], port)
                    continue
                if words[0] == "rdmalab":
                    done = rdmalab_command(*words[1:], cwd=".", input=typed)
                else:
                    done = subprocess.run(words, capture_output=True, text=True)
                assert done.returncode == status, done.stdout + done.stderr
                outputs.append(done.stdout + done.stderr if typed else done.stdout)
        return outputs

    def look(self, run, node, display_filter, *fields):
        """Rows of the time in seconds and those fields, through one of the handout's filters."""
        assert display_filter in self.filters
        self.unused_filters.discard(display_filter)
        path = f"results/{run}/captures/{node}.pcapng"
        rows = tshark_rows(path, display_filter, "frame.time_relative", *fields)
        return [(float(time), *rest) for time, *rest in rows]

    def analyze(self, run):
        return json.loads(invoke("analyze", f"results/{run}", "--json"))

    def result(self, run):
        return json.loads(Path(f"results/{run}/result.json").read_text())

    def hand_in(self, answers, status):
        sheet = Path("answers.txt").read_text()
        for name, answer in answers.items():
            assert f"> **{name}**" in self.handout
            sheet = re.sub(rf"(?m)^{name} =.*", f"{name} = {answer}", sheet)
        Path("answers.txt").write_text(sheet)
        return json.loads(invoke("lab", "check", "--json", status=status))


def _start_controller(stack, arguments, port):
    controller = stack.enter_context(subprocess.Popen([sys.executable, *arguments]))
    stack.callback(controller.kill)
    wait_until_listening(controller, port)
