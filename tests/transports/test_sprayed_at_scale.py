"""uet against the consortium's simulator, and all fabrics that spray where hashed flows collide."""

import pytest

import rdmalab
from support.adaptive import ROUTING
from support.results import last_ns, slowdown
from support.scenarios import incast, permutation, scenario

pytestmark = pytest.mark.large

FAT_TREE = {"kind": "fat-tree", "k": 8}
# uet-htsim 40ccb05 on this fat tree: its parameters, and its last completions in microseconds.
HTSIM = {
    "base_rtt": "14027.52ns",
    "target_delay": "10520.64ns",
    "timeout": "100862ns",
    "trim_above": 178880,
    "kmin": 37440,
    "kmax": 145600,
}
PERMUTATION = permutation("20MB", shift=64)
INCAST = incast([f"h{index}" for index in range(64, 128, 4)], "2MB", dst="h0")


@pytest.mark.parametrize(
    ("workload", "congestion", "htsim_us"),
    [
        (PERMUTATION, "nscc", 1811.12),
        (PERMUTATION, "rccc", 1894.81),
        (INCAST, "nscc", 2638.89),
        (INCAST, "rccc", 2631.34),
    ],
)
@pytest.mark.sample(4)
def test_the_last_completion_is_within_10_percent_of_htsims(workload, congestion, htsim_us):
    document = scenario(FAT_TREE, workload, uet=HTSIM | {"congestion": congestion})
    assert last_ns(rdmalab.run(document, fabric="uet")) == pytest.approx(htsim_us * 1e3, rel=0.1)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.sample(2)
def test_a_random_permutation_that_halves_roce_is_within_25_percent_of_ideal(seed):
    document = scenario(FAT_TREE, permutation("2MB", random=True), seed=seed)
    hashed, *sprayed = rdmalab.compare(document, fabrics=["roce", "uet", "srd"])
    adaptive = rdmalab.compare(document, fabrics=["roce-adaptive", "infiniband"], settings=ROUTING)
    assert slowdown(hashed) > 2
    assert max(map(slowdown, [*sprayed, *adaptive])) < 1.25
    assert [result.totals.retransmitted for result in adaptive] == [0, 0]
