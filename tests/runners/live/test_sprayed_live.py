import pytest

from support.both_ways import same_both_ways
from support.scenarios import every_fault, flow, incast, leaf_spine, permutation, scenario
from support.sprayed import MODES

pytestmark = pytest.mark.usefixtures("live_machine")


@pytest.mark.parametrize("mode", ["both", "srd"])
@pytest.mark.sample(2)
def test_every_workload_under_every_fault_is_the_same_embedded_and_live(mode, tmp_path):
    fabric, settings = MODES[mode]
    document = scenario(
        leaf_spine(2, 2, 2),
        incast(3, "100KB"),
        permutation("20KB", shift=2, op="send"),
        flow("20KB", dst="h3", op="read"),
        faults=every_fault("leaf0", "h0"),
        uet={"trim_above": "30KB"} if fabric == "uet" else {},
    )
    live = same_both_ways(document, tmp_path, fabric=fabric, settings=settings)
    assert (live.verdict, live.warnings) == ("complete", [])
    assert live.totals.crc_errors
    assert bool(live.totals.trims) == (fabric == "uet")
