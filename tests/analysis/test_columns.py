"""Grouping, against plain Python, on tables long enough for the quick sort."""

import numpy as np
import pytest

from rdmalab.analysis.columns import Groups, stable_order

ROWS = 3000
LEAST, MOST = -(2**63), 2**63 - 1


@pytest.mark.parametrize(
    "choices",
    [
        range(-5, 40),
        [LEAST, -1, 0, MOST],
        [LEAST, *range(1000), MOST],  # they differ only in the bits that the sort drops
        np.random.default_rng(0).integers(LEAST, MOST, ROWS),
    ],
)
def test_equal_values_stay_in_table_order(choices):
    values = np.random.default_rng(1).choice(np.array(choices, np.int64), ROWS)
    assert stable_order(values).tolist() == sorted(range(ROWS), key=values.tolist().__getitem__)


def test_what_is_found_for_each_group():
    values, scores = np.random.default_rng(2).integers(-9, [[300], [9]], (2, ROWS))
    groups, rows = Groups(values), [np.flatnonzero(values == each) for each in np.unique(values)]
    assert groups.minimum(scores).tolist() == [min(scores[each]) for each in rows]
    assert groups.maximum(scores).tolist() == [max(scores[each]) for each in rows]
    assert groups.any(scores == 8).tolist() == [8 in scores[each] for each in rows]
    assert groups.best(scores).tolist() == [max(each, key=scores.__getitem__) for each in rows]
