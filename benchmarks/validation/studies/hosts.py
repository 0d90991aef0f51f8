"""The host model beside two measured clusters, nccl-tests on H100s, and perftest's sweeps.

`python -m studies.hosts haicgu`, in the folder above, prints the keys that an example holds.
"""

import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from rdmalab.bench.calibration import Calibration, Measured, calibrate
from rdmalab.bench.model import ModelBench
from rdmalab.bench.sweep import Point, Sweep
from rdmalab.runs.source import Source, load_source
from studies.checks import FITTED, PREDICTION, Check, Findings, csv_text, mark, table
from studies.plots import Curve, svg

Series = Mapping[str, Any]

MEASURED: dict[str, list[Series]] = tomllib.loads(
    Path(__file__).with_name("measured.toml").read_text(encoding="utf-8")
)
H100 = {
    "topology": {"kind": "rail", "hosts": 10, "rails": 8, "spines": 1}
    | {"rate": "400Gbps", "delay": "50ns"},
    "fabric": {"kind": "infiniband", "profile": "ndr"},
    "workload": [{"kind": "collective", "size": "32MiB"}],
}
_MOST_WITH_PACKETS = 2**31  # a row's size times its ranks
_LARGEST_TO_FIT = 2**32  # Leonardo's two largest all-to-alls are slow, and only scale the last


def settings_of(series: Series) -> dict[str, object]:
    if "gpus" in series:
        return {"workload.gpus_per_host": series["gpus"]}
    settings = {"fabric.kind": series["fabric"], "topology.hosts": series.get("hosts", 2)}
    return settings | ({"topology.hosts_per_leaf": 1} if "switches" in series else {})


def title_of(series: Series) -> str:
    if "gpus" in series:
        return f"{series['test']}, {series['gpus']} a host"
    where = series.get("note") or f"{series['hosts']} hosts"
    where = f"{series['switches']} switches" if "switches" in series else where
    return f"{series['test']}, {series['fabric']}, {where}"


def fit(source: Source, every: Iterable[Series], tool: Any) -> Calibration:
    """`send_lat` on a GPU cluster is perftest's."""
    measured = []
    for series in every:
        test, settings = series["test"], settings_of(series)
        ranks = len(ModelBench(source, None, settings, test).hosts)
        peaks = series.get("peak_us", series["us"])
        points = [
            Point(bytes=size, time_ns=us * 1e3, gbps=size / us / 125, peak_gbps=size / peak / 125)
            for size, us, peak in zip(series["bytes"], series["us"], peaks, strict=True)
        ]
        sweep = Sweep(
            name=title_of(series),
            tests=[test],
            ranks=ranks,
            points=[
                each for each in points if each.bytes * ranks <= _LARGEST_TO_FIT or "gpus" in series
            ],
            tool="perftest" if (tool, test) == ("nccl-tests", "send_lat") else tool,
        )
        measured.append(Measured(sweep, settings))
    return calibrate(source, measured)


def bare_example(name: str) -> Source:
    """Without the keys that were fitted."""
    example = load_source(name)
    kept = {key: each for key, each in example.document.items() if key not in ("host", "nic")}
    return replace(example, document=kept)


def fit_example(name: str, most_hosts: int) -> Calibration:
    rows = [each for each in MEASURED[name] if each["hosts"] <= most_hosts]
    return fit(bare_example(name), rows, "osu" if name == "haicgu" else "nccl-tests")


def with_keys(source: Source, found: Calibration) -> Source:
    return replace(
        source, document=source.document_with({it.key: it.after for it in found.parameters})
    )


def curve(source: Source, series: Series, packets_up_to: int = _MOST_WITH_PACKETS) -> Curve:
    """A row too large for packets is timed on an idle fabric, and scaled as the last one was."""
    bench = ModelBench(source, None, settings_of(series), series["test"])
    times, scale = [], 1.0
    for size in series["bytes"]:
        idle = bench.estimate(size, {})
        if size * len(bench.hosts) <= packets_up_to:
            scale = (bench.measure(size).time_ns or float("inf")) / idle
        times.append(idle * scale / 1e3)
    return Curve(title_of(series), series["bytes"], series["us"], times)


def spread(curves: Iterable[Curve]) -> tuple[float, float]:
    errors = [abs(error) for each in curves for error in each.errors]
    return median(errors), max(errors)


def _summary(
    what: str, curves: Sequence[Curve], kind: str, bounds: tuple[float, float | None]
) -> tuple[list[str], Check]:
    middle, worst = spread(curves)
    holds = middle <= bounds[0] and worst <= (bounds[1] or worst)
    rows = sum(len(each.sizes) for each in curves)
    cells = [what, kind, str(rows), f"{middle:.1%}", f"{worst:.1%}", mark(holds)]
    return cells, Check(what, "0", f"{middle:.1%}", f"{bounds[0]:.0%}", holds, kind=kind)


def _findings(
    name: str,
    curves: Sequence[Curve],
    summaries: Sequence[tuple[list[str], Check]],
    texts: Mapping[str, str] = {},
    more: Sequence[Curve] = (),
) -> Findings:
    """`more` are in the data file, but not plotted."""
    heading = ["", "kind", "rows", "median error", "worst", "holds"]
    rows = (
        [each.title, size, real, f"{ours:.5g}", f"{100 * error:.1f}"]
        for each in (*curves, *more)
        for size, real, ours, error in zip(
            each.sizes, each.measured_us, each.model_us, each.errors, strict=True
        )
    )
    data = csv_text(["series", "bytes", "measured_us", "model_us", "error_percent"], rows)
    return Findings(
        [check for _, check in summaries],
        {"summary": table(heading, [cells for cells, _ in summaries]), **texts},
        {f"{name}.svg": svg(curves), f"{name}.csv": data},
    )


def cluster(name: str) -> Findings:
    example = load_source(name)
    curves = [curve(example, each) for each in MEASURED[name]]
    on_two = with_keys(bare_example(name), fit_example(name, 2))
    predicted = [curve(on_two, each) for each in MEASURED[name] if each["hosts"] > 2]
    cells, check = _summary("More hosts, from a fit on two", predicted, PREDICTION, (0.1, 0.3))
    # Two of Leonardo's hosts show neither a peer's cost nor the shared fabric's.
    summaries = [
        _summary("The example, fitted on all hosts", curves, FITTED, (0.1, 0.3)),
        (cells, replace(check, is_explained=name == "leonardo")),
    ]
    more = [replace(each, title=f"{each.title}, from a fit on two") for each in predicted]
    return _findings(name, curves, summaries, more=more)


def h100() -> Findings:
    source, every = load_source(H100), MEASURED["h100"]
    # A calibration leaves out all-reduce on more, which may use NVLS.
    seen = [each for each in every if each["test"] == "allreduce" and each["gpus"] <= 2]
    found = fit(source, seen, "nccl-tests")
    pairs = [(each, curve(with_keys(source, found), each)) for each in every]
    fitted = [its for each, its in pairs if each in seen]
    summaries = [_summary("All-reduce, 1 and 2 a host", fitted, FITTED, (0.15, None))]
    for gpus in (1, 2, 4, 8):
        others = [its for each, its in pairs if each["gpus"] == gpus and its not in fitted]
        summaries.append(_summary(f"The others, {gpus} a host", others, PREDICTION, (0.15, None)))
    by_test = sorted(pairs, key=lambda pair: pair[0]["test"])
    keys = ", ".join(f"`{it.key.removeprefix('host.')}` {it.after}" for it in found.parameters)
    return _findings("h100", [its for _, its in by_test], summaries, {"keys": keys})


def perftest() -> Findings:
    curves, summaries, missed = [], [], []
    for series in MEASURED["perftest"]:
        document = {
            "topology": {"kind": "star", "hosts": 2, "rate": series["rate"], "delay": "50ns"},
            "fabric": {"profile": "hdr", "mtu": series["mtu"], "bringup": "direct"},
        }
        found = fit(load_source(document), [series], "perftest")
        times = [row.model_ns / 1e3 for row in found.rows]
        curves.append(Curve(title_of(series), series["bytes"], series["us"], times))
        cells, check = _summary(curves[-1].title, curves[-1:], FITTED, (0.15, 0.15))
        peaks = zip(found.rows, series.get("peak_us", series["us"]), strict=True)
        misses = [(row, us * 1e3) for row, us in peaks if abs(row.share) > 0.15]
        have_stalled = all(row.log_ns > 1.1 * peak_ns for row, peak_ns in misses)
        summaries.append((cells, replace(check, is_explained=have_stalled)))
        for row, peak_ns in misses:
            figures = (f"{ns:,.0f}" for ns in (row.log_ns, peak_ns, row.model_ns))
            missed.append([f"{series['note']}, {row.bytes:,} B", *figures])
    texts = {"missed": table(["ns a message", "on average", "at its peak", "model"], missed)}
    return _findings("perftest", curves, summaries, texts)


if __name__ == "__main__":
    for change in fit_example(sys.argv[1], most_hosts=8).parameters:
        print(f"{change.key} = {change.after!r}")
