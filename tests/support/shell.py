"""Drives `rdmalab shell` through a pipe, a command at a time."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from emu.runners.live import LiveError
from emu.runners.live.launcher import check_live_can_run
from support.command import COMMAND
from support.environment import missing

_MARK = "--answered--"
_PATIENCE_SECONDS = 300


def require_live():
    try:
        check_live_can_run(with_tcpdump=False)
    except LiveError as error:
        missing(str(error))


class Shell:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.banner = self.ask("")

    def ask(self, command):
        """What the command printed, on stdout or stderr."""
        self.process.stdin.write(f"{command}\npy {_MARK!r}\n")
        self.process.stdin.flush()
        output = ""
        while _MARK not in (line := self.process.stdout.readline()):
            assert line, f"the shell ended:\n{output}"
            output += line
        return output + line.partition(_MARK)[0]

    def rows(self, command):
        return [line.split() for line in self.ask(command).splitlines()[1:]]

    def finish(self):
        """Ends the input, and returns result.json."""
        output, _ = self.process.communicate()
        assert self.process.returncode in (0, 1, 2) and "Traceback" not in output, output
        result = json.loads((self.folder / "result.json").read_text())
        packets = result["packets"]
        assert packets["sent"] == packets["delivered"] + packets["dropped"] + packets["queued"]
        return result


@contextmanager
def open_shell(document, *options, cwd, prefix=()):
    require_live()
    (cwd / "scenario.toml").write_text(tomli_w.dumps(document))
    command = [*prefix, *COMMAND, "shell", "scenario.toml", "--out", "out", *map(str, options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=cwd, text=True, **pipes) as process:
        watchdog = threading.Timer(_PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            yield Shell(process, cwd / "out")
        finally:
            watchdog.cancel()
            process.kill()


def drops_by_cause(result):
    causes = {}
    for drop in result["drops"]:
        causes[drop["cause"]] = causes.get(drop["cause"], 0) + drop["packets"]
    return causes


def processes_working_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder:
                found.append(process.name)
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_until_listening(process, port, log=None):
    def is_listening():
        assert process.poll() is None, log and log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
