"""Users' text stays text in every output, and users' prints stay out of JSON."""

import csv
import io
import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from rdmalab.text import escaped_in_json, write_csv_rows
from support.command import COMMAND, rdmalab_command
from support.environment import DATA

RED = "\x1b[31m"


def on_a_terminal(arguments, folder):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(
    "arguments",
    [
        ["compare", DATA / "scenarios/escape-in-name.toml", "--jobs", "1"],
        ["run", DATA / "scenarios/escape-in-name.toml", "--capture", "none", "--out", f"{RED}out"],
        ["topology", f"{RED}absent.txt"],
    ],
    ids=["study", "run", "error"],
)
def test_a_name_cannot_command_the_terminal(arguments, tmp_path):
    shown = on_a_terminal(arguments, tmp_path)
    assert RED[1:] in shown and RED not in shown


def test_a_name_is_no_formula_in_a_sweeps_csv(cli, tmp_path):
    scenario = DATA / "scenarios/csv-formula.toml"
    done = cli("sweep", scenario, "--seeds", "1", "--out", f"{RED}out")
    assert done.status == 0 and "\x1b" not in done.out
    headings, _ = csv.reader((tmp_path / f"{RED}out/sweep.csv").read_text().splitlines())
    assert "'=1+1.mean_ns" in headings


def test_only_text_that_would_be_a_formula_is_quoted():
    file = io.StringIO()
    write_csv_rows(file, [["-1.5", -2, None, "-1+2", "\t@a", "\r\x1b=b", "a-b"]])
    assert file.getvalue() == "-1.5,-2,,'-1+2,'\t@a,'=b,a-b\n"


def test_json_escapes_every_control_character_and_keeps_its_value():
    name = "\x9b31m\x7f\u00b5"
    escaped = escaped_in_json(json.dumps(name, ensure_ascii=False).encode())
    assert escaped.decode().isprintable() and json.loads(escaped) == name


NOISY = """
import atexit, os
from rdmalab.congestion import CongestionControl

print("loading")
os.system("echo child")
atexit.register(print, "leaving")

class Noisy(CongestionControl):
    def on_ack(self, *arguments):
        print("running")
"""


@pytest.mark.parametrize(
    "line", ["run write --capture none", "sweep write --seeds 1", "bench write --sizes 8"]
)
def test_what_a_plug_in_prints_stays_out_of_json(line, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    setting = "congestion.path=noisy.py"
    done = rdmalab_command(*line.split(), "--set", setting, "--json", cwd=tmp_path)
    assert {"loading", "child", "running", "leaving"} <= set(done.stderr.split()), done.stderr
    assert json.loads(done.stdout)["format"] == 1


def test_many_fabrics_fit_a_narrow_terminal_with_no_word_broken(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    fabrics = "roce,roce-pfc,roce-lossy,roce-adaptive,uet,srd,iwarp"
    shown = on_a_terminal(["compare", "write", "--fabrics", fabrics, "--capture", "none"], tmp_path)
    assert shown.count("complete") == 7 and shown.count("pause frames") == 2
