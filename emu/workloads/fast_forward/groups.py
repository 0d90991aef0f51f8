"""Groups the connections that share links, and skips each group while its rates are steady."""

from collections.abc import Callable

from emu.engine.events import Engine, Timer
from emu.fabric.port import Port
from emu.workloads.fast_forward.backlog import Backlog, Sharing
from emu.workloads.fast_forward.paths import Congestion, congestion_at
from emu.workloads.fast_forward.steadiness import Forecast, Look, Rules, forecast, is_congested
from protocols.clock import MICROSECOND, NEVER

_SHORTEST_WINDOW = 10 * MICROSECOND
_LEAST_LOOKS = 4
_LONGEST_GAP = 500 * MICROSECOND  # a connection that rests for longer has ended its transfer
_THROUGHPUT_CHANGE = 0.04
_MOST_UNSETTLED = 0.1  # of the connections that are in use


class Groups:
    def __init__(self, engine: Engine, rules: Rules, may_skip: Callable[[], bool]) -> None:
        self.engine = engine
        self.rules = rules
        self._may_skip = may_skip
        self.window = max(_SHORTEST_WINDOW, rules.round_trip)
        self.congestion = Congestion()  # that the skipped packets would have met
        self.skipping: dict[_Group, None] = {}
        self.unsettled: set[Backlog] = set()  # congested, and not yet steady
        self.has_queued = False  # any was ever that
        self._at: dict[Port, _Group] = {}
        self._members = 0

    def may_skip(self) -> bool:
        """A skip shifts when others get their messages, which can tip what chance decides.

        So where many connections need their packets anyway, the little to gain is forgone.
        """
        is_fragile = len(self.unsettled) > _MOST_UNSETTLED * self._members
        return self._may_skip() and not (is_fragile and self.rules.leaves_to_chance)

    def join(self, backlog: Backlog) -> None:
        """It merges every group whose links it crosses."""
        ports = backlog.path().shares
        met = list(dict.fromkeys([self._at[port] for port in ports if port in self._at]))
        for each in met:
            each.wake()
        group = max(met, key=lambda each: len(each.members)) if met else _Group(self)
        for each in met:
            if each is not group:
                self._take(group, each.members, each.ports)
                each.members, each.ports = [], []
        self._take(group, [backlog], [port for port in ports if port not in self._at])
        self._members += 1
        group.leaps = 0
        group.watch()

    def wake_all(self) -> None:
        for group in list(self.skipping):
            group.wake()

    def regroup_all(self) -> None:
        """Paths have changed."""
        self.wake_all()
        groups = list(dict.fromkeys(self._at.values()))
        self.regroup(groups, [each for group in groups for each in group.members])

    def regroup(self, groups: "list[_Group]", staying: list[Backlog]) -> None:
        for group in groups:
            for port in group.ports:
                del self._at[port]
            for each in group.members:
                each.group = None
            self._members -= len(group.members)
            group.members, group.ports = [], []
        for each in staying:
            self.join(each)

    def _take(self, group: "_Group", members: list[Backlog], ports: list[Port]) -> None:
        group.members += members
        group.ports += ports
        for each in members:
            each.group = group
        for port in ports:
            self._at[port] = group


class _Group(Sharing):
    def __init__(self, groups: Groups) -> None:
        self.members: list[Backlog] = []
        self.ports: list[Port] = []
        self.leaps = 0
        self._groups = groups
        self._engine = groups.engine
        self._timer = Timer(groups.engine, self._on_timer)
        self._due: int = NEVER
        self._since = 0  # when the watching or the skipping began
        self._looks: list[Look] = []
        self._has_moved = False
        self._forecast: Forecast | None = None
        self._counted = Congestion()  # as the skip began
        self._checked_at = 0
        self._checked_bytes: list[int] = []

    def watch(self) -> None:
        self._since, self._looks, self._has_moved = self._engine.now, [], True
        self._set_timer(self._groups.window)

    def on_arrival(self) -> None:
        self._has_moved = True
        if self._due == NEVER and self._forecast is None:
            self.watch()

    def wake(self) -> None:
        skipped, groups = self._forecast, self._groups
        if skipped is None:
            return
        self._forecast, length = None, int(self._engine.now) - self._since
        del groups.skipping[self]
        # What was already in the fabric has gone on being counted.
        missed = self._counted.plus(skipped.congestion, length).plus(congestion_at(self.ports), -1)
        groups.congestion = groups.congestion.plus(Congestion(*[max(n, 0.0) for n in missed]))
        for each, blocked in zip(self.members, skipped.blocked_shares, strict=True):
            each.skipped_blocked += blocked * length
            each.stop_skipping(groups.rules.round_trip // 2)
        self.watch()

    def _set_timer(self, delay: int) -> None:
        self._due = min(self._engine.now + delay, NEVER)
        self._timer.arm(self._due)

    def _on_timer(self) -> None:
        if not self.members:
            return
        if self._engine.now < self._due:
            self._timer.arm(self._due)
        elif self._forecast is None:
            self._look()
        else:
            self._check(self._forecast)

    def _look(self) -> None:
        now, groups = self._engine.now, self._groups
        staying = [each for each in self.members if not self._has_left(each)]
        if len(staying) < len(self.members):
            groups.unsettled -= set(self.members) - set(staying)
            groups.regroup([self], staying)
            return
        watched = now - self._since
        is_stalled = watched > _LONGEST_GAP and not self._has_moved
        if is_stalled and not any(each.is_idle() for each in staying):
            self._due = NEVER  # or a deadlocked run would never run out of events
            return
        self._has_moved = False
        self._looks.append(Look(now, self.members, self.ports))
        steady = None
        if len(self._looks) >= _LEAST_LOOKS:
            steady = forecast(self.members, self._looks, self._since, groups.rules, self.leaps)
        if steady:
            groups.unsettled.difference_update(self.members)
            if groups.may_skip() and not any(each.path().is_broken for each in staying):
                self._skip(steady)
                return
        elif is_congested(self._looks[0], self._looks[-1]):
            groups.unsettled.update(self.members)
            groups.has_queued = True
        self._set_timer(max(groups.window, watched // 4))

    def _has_left(self, backlog: Backlog) -> bool:
        """One that waits for another's messages has gaps, and stays through them."""
        gap = backlog.last_gap if backlog.last_gap < _LONGEST_GAP else 0
        return backlog.is_idle() and (
            self._engine.now - backlog.idle_since > self._groups.window + 3 * gap
        )

    def _skip(self, steady: Forecast) -> None:
        self._forecast, self._since, self._looks = steady, self._engine.now, []
        self._groups.skipping[self] = None
        self._counted = congestion_at(self.ports)
        for each, pace in zip(self.members, steady.paces, strict=True):
            each.start_skipping(pace)
        self._await_check(steady)

    def _await_check(self, steady: Forecast) -> None:
        """A saturated connection says itself when it runs dry. The others' rates are checked."""
        left = self._since + steady.length - self._engine.now
        if len(self.members) > 1 and not all(pace.is_saturated for pace in steady.paces):
            self._checked_at = self._engine.now
            self._checked_bytes = [each.delivered for each in self.members]
            left = min(left, steady.watched)
        self._set_timer(left)

    def _check(self, steady: Forecast) -> None:
        now = int(self._engine.now)
        if now >= self._since + steady.length:
            self.leaps += 1
            self.wake()
            return
        for at, each in enumerate(self.members):
            expected = steady.throughputs[at] * (now - self._checked_at)
            error = abs(each.delivered - self._checked_bytes[at] - expected)
            allowed = _THROUGHPUT_CHANGE * expected + steady.slack_bytes[at]
            if error > allowed and not steady.paces[at].is_saturated:
                self.wake()
                return
        self._await_check(steady)
