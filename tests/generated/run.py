"""Runs a scenario as a user would, and keeps what the checks look at."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tomli_w

import emu.workloads.programs.loop  # noqa: F401 (loaded once, and not by each forked process)
import rdmalab
import rdmalab.report
from emu.results.request import RunRequest
from emu.runners.embedded import run_embedded
from emu.scenario.scenario import Scenario
from rdmalab.analysis.conformance.verdict import apply_rules
from rdmalab.analysis.options import Options
from rdmalab.analysis.pipeline import investigate
from rdmalab.runs.source import load_source

# Reading captures costs more than a run, and a report more again. The scenario's seed picks
# those that get them, so that it is checked alike wherever it is saved.
CAPTURE_EVERY = 2
REPORT_EVERY = 20


@dataclass
class Run:
    scenario: Scenario
    result: rdmalab.Result
    folder: Path  # with scenario.toml, and a capture of every node or of none

    @cached_property
    def investigation(self):
        """The captures are read once, for both `analyze` and `check`."""
        return investigate(self.folder, Options(for_check=True))

    @property
    def analysis(self):
        return self.investigation.analysis

    @cached_property
    def conformance(self):
        return apply_rules(self.investigation.evidence)

    def faults(self, *kinds):
        return [each for each in self.scenario.tables.fault if not kinds or kind_of(each) in kinds]

    def dropped(self, *causes):
        return sum(each.packets for each in self.result.drops if each.cause in causes)

    @property
    def jobs(self):
        return [*self.result.collectives, *self.result.jobs]

    @property
    def work(self):
        return [*self.result.flows, *self.jobs, *self.result.programs]


def kind_of(table):
    return table.__struct_config__.tag


def resolve(document):
    return load_source(document).resolve(None, {})


def run(document, scenario, folder):
    turn = scenario.tables.seed - 1
    if turn % REPORT_EVERY == 2:
        return Run(scenario, rdmalab.run(document, capture="all", out=folder), folder)
    (folder / "captures").mkdir()
    (folder / "scenario.toml").write_text(tomli_w.dumps(scenario.document()), encoding="utf-8")
    nodes = list(scenario.topology.peers) if turn % CAPTURE_EVERY == 0 else []
    request = RunRequest(
        name="", scenario_name="", settings={}, captured_nodes=nodes, folder=str(folder)
    )
    return Run(scenario, run_embedded(scenario, request, lambda: False), folder)
