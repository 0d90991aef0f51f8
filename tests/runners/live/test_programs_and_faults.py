import pytest

from support import chatter
from support.both_ways import same_both_ways
from support.scenarios import WIRES, every_fault, leaf_spine, scenario

pytestmark = pytest.mark.usefixtures("live_machine")


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.sample(2)
def test_one_program_under_every_fault_is_the_same_embedded_and_live(fabric, tmp_path):
    document = scenario(leaf_spine(2, 2, 1), faults=every_fault("h0", "leaf0"))
    programs = {"h0": chatter.client, "h1": chatter.server}
    live = same_both_ways(document, tmp_path, fabric=fabric, programs=programs)
    assert (live.verdict, live.warnings) == ("complete", [])
