"""A table whose pages are shared answers as a dict does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from controller.messages import PAGE_ADDRESSES
from emu.fabric.switch import PAGE_ENTRIES, ForwardingTable, Route

ROUTES = [None, Route([]), Route([])]
WRITES = st.tuples(st.integers(0, 1100), st.sampled_from([1, 3, 256, 900]), st.sampled_from(ROUTES))


def test_the_controller_and_the_switch_agree_on_a_page():
    assert PAGE_ADDRESSES == PAGE_ENTRIES


@settings(max_examples=40)
@given(st.lists(WRITES, min_size=2, max_size=6))
def test_a_write_changes_only_its_own_addresses(writes):
    table, expected = ForwardingTable(0), {}
    for first, count, route in writes:
        before, copy = table.routes(), table.snapshot()
        table.load(first, [route] * count)
        expected |= dict.fromkeys(range(first, first + count), route)
        assert copy.routes().keys() == before.keys()
    assert all(table.lookup(address) is expected.get(address) for address in range(-1, 2100))
    assert ForwardingTable(0).routes() == {}
