"""Where each switch sent a connection's last frame.

It gives the forwarding table's own answer, for one cache miss instead of five.
"""

from typing import TYPE_CHECKING, Final

from mypy_extensions import i64

if TYPE_CHECKING:
    from emu.fabric.port import Port


class _Changes:
    def __init__(self) -> None:
        self.count: i64 = 0


# One count serves every switch of every run, since forgetting too much changes no result.
ROUTE_CHANGES: Final = _Changes()


def forget_all_flows() -> None:
    ROUTE_CHANGES.count += 1


class CachedHop:
    """One node of a connection's path. Its sender holds the first, and each frame its next."""

    def __init__(self) -> None:
        # It holds for these, and until any route changes.
        self.switch_id: i64 = 0
        self.dst: i64 = 0
        self.entropy: i64 = 0
        self.route_changes: i64 = -1
        self.egress: Port | None = None
        self.onward: CachedHop | None = None
        # For prefetching: the egress and its lane, or at a NIC the driver.
        self.next_id: i64 = id(None)
        self.next_lane_id: i64 = id(None)

    def remember(self, switch: object, dst: i64, entropy: i64, egress: "Port") -> None:
        self.switch_id, self.dst, self.entropy = id(switch), dst, entropy
        self.route_changes = ROUTE_CHANGES.count
        self.egress, self.next_id = egress, id(egress)


# For the frames of no connection, and those that are sprayed. It remembers nothing.
UNCACHED: Final = CachedHop()
