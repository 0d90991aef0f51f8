"""Runs a scenario embedded and live, where everything that was captured must be the same."""

import rdmalab
from support.captures import capture_bytes


def same_both_ways(document, folder, **options):
    """The live result. The captures are in `folder`, under `live` and `embedded`."""
    live, embedded = (
        rdmalab.run(document, live=name == "live", capture="all", out=folder / name, **options)
        for name in ("live", "embedded")
    )
    for part in ("digest", "totals", "drops", "failures", "programs", "collectives", "warnings"):
        assert getattr(live, part) == getattr(embedded, part), part
    assert capture_bytes(folder / "live") == capture_bytes(folder / "embedded")
    return live
