"""Makes runs and writes their files. Everything is checked before the first one starts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import tomli_w

from emu.engine.memory import keep_freed_memory
from emu.results.capture.plan import capture_file, select_nodes, tcpdump_files
from emu.results.request import RunRequest
from emu.results.result import RESULT_FORMAT, Result
from emu.runners.embedded import Attach, run_embedded
from emu.scenario.advice import OnWarning, announce, on_hazards
from emu.scenario.ignored import ignored_key_warnings, key_use
from emu.scenario.load.errors import ScenarioError
from emu.scenario.scenario import Scenario
from emu.scenario.tables.run import skips
from emu.scenario.tables.subnet import check_manager_can_go_live
from rdmalab.runs.folder import RESULT_FILE as RESULT_FILE
from rdmalab.runs.folder import claim_folder
from rdmalab.runs.source import Source

if TYPE_CHECKING:
    from rdmalab.analysis import Analysis
    from rdmalab.conform.device import DeviceLike

DEFAULT_FABRICS = ("infiniband", "roce", "roce-pfc", "roce-lossy")
REPORT_FILE = "report.html"
_SCENARIO_FILE = "scenario.toml"

_Analysed = tuple[Result, "Analysis | None"]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    settings: dict[str, object] = field(default_factory=dict)
    live: bool = False
    capture: str | Sequence[str] = "hosts"
    tcpdump: str | Sequence[str] = "none"
    folder: Path | None = None
    devices: Mapping[str, "DeviceLike"] = field(default_factory=dict)  # by the host that each is
    owns_process: bool = False  # a command does, so its runs may leave the collector tuned
    should_stop: Callable[[], bool] = lambda: False
    on_progress: Callable[[str], None] = lambda text: None
    on_warning: OnWarning = lambda names, warning: None  # before the run


class PreparedRun:
    """One run whose options have been checked, and the files that it writes."""

    def __init__(self, source: Source, scenario: Scenario, options: RunOptions, own_folder: bool):
        self.scenario = scenario
        self._options = options
        self.topology = scenario.topology
        self.key_use = key_use(scenario)
        (self.ignored,) = ignored_key_warnings([self.key_use])  # a comparison narrows them
        self.name: str = scenario.tables.fabric.kind
        self._prefix = f"{self.name}/" if own_folder else ""
        self._folder = options.folder and options.folder / self._prefix
        captured = select_nodes(scenario.topology, options.capture, "--capture")
        if skips(scenario) and options.capture == "hosts":  # the default would be mostly gaps
            captured = []
        self._request = RunRequest(
            name=self.name,
            scenario_name=source.name,
            settings=options.settings,
            captured_nodes=captured if self._folder else [],
            tcpdump_nodes=select_nodes(scenario.topology, options.tcpdump, "--tcpdump"),
            folder=str(self._folder or ""),
        )
        self._attach: Attach = nullcontext
        if options.devices and scenario.tables.run.fast_forward:
            raise ScenarioError("run.fast_forward cannot skip an outside device's packets")
        if options.devices:
            from rdmalab.conform import gateway

            if options.live:
                raise ScenarioError("--device: a live run has no place for one; leave out --live")
            devices = gateway.check_devices(scenario, options.devices)
            self._attach = partial(gateway.attached, devices)
            self.ignored += gateway.warnings_for(devices)
        if options.live:
            from emu.runners.live.launcher import check_live_can_run

            check_manager_can_go_live(scenario)
            check_live_can_run(with_tcpdump=bool(self._request.tcpdump_nodes))
        elif self._request.tcpdump_nodes:
            raise ScenarioError("--tcpdump needs --live, since only a live run has real links")

    def files(self) -> list[str]:
        names = [RESULT_FILE, REPORT_FILE, _SCENARIO_FILE]
        names += map(capture_file, self._request.captured_nodes)
        names += tcpdump_files(self.scenario.topology, self._request.tcpdump_nodes).values()
        return [self._prefix + name for name in names]

    def early_warnings(self) -> list[str]:
        return self.ignored + on_hazards(self.scenario)

    def simulate(self) -> Result:
        announce([(self.name, self.early_warnings())], self._options.on_warning)
        return with_warnings(self._simulate(), self.ignored)

    def _simulate(self) -> Result:
        self._report("starting")
        if self._options.live:
            from emu.runners.live.launcher import run_live

            return run_live(self.scenario, self._request, self._options.should_stop, self._report)
        return run_embedded(
            self.scenario,
            self._request,
            self._options.should_stop,
            self._report,
            owns_process=self._options.owns_process,
            attach=self._attach,
        )

    def _report(self, progress: str) -> None:
        self._options.on_progress(f"{self.name}: {progress}")

    def simulate_and_write(self, mark_finished: Callable[[str], None]) -> _Analysed:
        from rdmalab.report import write_report

        assert self._folder is not None
        heading = (
            f"# As run on {self.name}, with every default written out. Those that follow from\n"
            "# the fabric, profile and links do so no more: vary the original scenario instead.\n"
        )
        text = heading + tomli_w.dumps(self.scenario.document(), multiline_strings=True)
        (self._folder / _SCENARIO_FILE).write_text(text, encoding="utf-8")
        mark_finished(self._prefix + _SCENARIO_FILE)
        result = self.simulate()
        (self._folder / RESULT_FILE).write_bytes(to_json(result))
        analysed = (result, self._analyse([self._folder / name for name in result.captures.files]))
        self._report("writing the report")
        write_report(self._folder / REPORT_FILE, [analysed], [self.topology], [self.scenario])
        return analysed

    def _analyse(self, captures: list[Path]) -> "Analysis | None":
        """This can take longer than the run, whose result an impatient Ctrl-C must not cost."""
        if not captures:
            return None
        from rdmalab.analysis.options import Options
        from rdmalab.analysis.pipeline import investigate

        def show(task: str, share: float | None) -> None:
            hint = "Ctrl-C again skips this: " if self._options.should_stop() else ""
            self._report(hint + task + ("" if share is None else f", {share:.0%}"))

        if self._options.owns_process:
            keep_freed_memory()
        try:
            return investigate(captures, Options(in_bulk=True, progress=show)).analysis
        except KeyboardInterrupt:
            if not self._options.should_stop():  # nobody else would hear of it
                raise
            return None


def execute_run(source: Source, fabric: str | None, options: RunOptions) -> Result:
    run = PreparedRun(source, source.resolve(fabric, options.settings), options, own_folder=False)
    if options.folder is None:
        return run.simulate()
    with claim_folder(options.folder, run.files(), source.path) as claim:
        result, _ = run.simulate_and_write(claim.mark_finished)
        claim.is_interrupted = result.verdict == "interrupted"
    return result


def execute_comparison(
    source: Source, fabrics: str | Sequence[str] | None, options: RunOptions
) -> list[Result]:
    if isinstance(fabrics, str):
        fabrics = fabrics.replace(",", " ").split()
    runs = [
        PreparedRun(source, source.resolve(fabric, options.settings), options, own_folder=True)
        for fabric in (DEFAULT_FABRICS if fabrics is None else fabrics)
    ]
    if not runs or len({run.name for run in runs}) < len(runs):
        raise ScenarioError("--fabrics: name each fabric once, as in infiniband,roce")
    for run, ignored in zip(runs, ignored_key_warnings([run.key_use for run in runs]), strict=True):
        run.ignored = ignored
    announce(((run.name, run.early_warnings()) for run in runs), options.on_warning)
    if options.folder is None:
        return [run.simulate() for run in runs]

    from rdmalab.report import write_report

    files = [RESULT_FILE, REPORT_FILE, *(name for run in runs for name in run.files())]
    with claim_folder(options.folder, files, source.path) as claim:
        analysed = []
        for run in runs:
            analysed.append(run.simulate_and_write(claim.mark_finished))
            if options.should_stop():
                break
        results = [result for result, _ in analysed]
        claim.is_interrupted = len(results) < len(runs) or results[-1].verdict == "interrupted"
        (options.folder / RESULT_FILE).write_bytes(to_json(results))
        topologies, scenarios = [run.topology for run in runs], [run.scenario for run in runs]
        write_report(options.folder / REPORT_FILE, analysed, topologies, scenarios)
    return results


def with_warnings(result: Result, warnings: list[str]) -> Result:
    return msgspec.structs.replace(result, warnings=result.warnings + warnings)


def to_json(results: Result | list[Result]) -> bytes:
    value = results if isinstance(results, Result) else {"format": RESULT_FORMAT, "runs": results}
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
