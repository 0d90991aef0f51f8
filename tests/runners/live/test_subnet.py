"""Lanes, partitions and path records, with the subnet manager in a process of its own."""

import pytest

from support.both_ways import same_both_ways
from support.scenarios import permutation, scenario

pytestmark = pytest.mark.usefixtures("live_machine")


def test_path_records_cross_real_links_to_the_same_captures(tmp_path):
    hosts = [f"h{n}" for n in range(5)]
    document = scenario(
        {"kind": "ring", "switches": 5},
        permutation("16KiB", shift=2),
        fabric={"kind": "infiniband", "routing": "dfsssp"},
        subnet={"partition": [{"pkey": 7, "full": hosts}]},
    )
    assert same_both_ways(document, tmp_path).verdict == "complete"
