"""Gives each phase the pace that a trial found for the situation that it is in.

A situation is a footprint's kind, the most crowded of its links in each tier, and whether its
rivals there are held back at their own NICs. Where connections collide, it also matters which ones
do, so the first such occasions have trials of their own.
"""

from collections.abc import Hashable
from functools import partial
from operator import attrgetter

from emu.network import Network
from emu.scenario.scenario import Scenario
from emu.workloads.fast_forward.paths import Congestion
from emu.workloads.fast_forward.phases.footprints import Footprint, running_on
from emu.workloads.fast_forward.phases.links import BETWEEN, FIRST, LAST, Link
from emu.workloads.fast_forward.phases.running import Pace, Paces, Phase
from emu.workloads.fast_forward.steadiness import Rules
from emu.workloads.fast_forward.trials.findings import Finding, Findings
from emu.workloads.fast_forward.trials.samples import sample_around
from emu.workloads.fast_forward.trials.trial import Outcome

_STARVED = 16  # it has one in so many of its NIC's turns
_crowding_of = attrgetter("crowding")


class _Standing:
    """Where a phase is crowded, and the outcome that it goes by."""

    def __init__(self, phase: Phase) -> None:
        self.phase = phase
        self.footprint = phase.footprint
        self.is_new = not phase.footprint.skipped
        self.crowded: list[Link] = []
        self.worst: list[Link | None] = []  # of those, by tier
        self.is_held_back = False
        self.situation: Hashable = None
        self.finding: Finding | None = None  # of the last situation in which it had rivals
        self.outcome: Outcome | None = None

    def look(self) -> None:
        crowded = [list(filter(_crowding_of, links)) for links in self.footprint.tiers]
        self.crowded = [link for links in crowded for link in links]
        self.worst = [max(links, key=_crowding_of) if links else None for links in crowded]
        self.is_held_back = bool(crowded[FIRST])
        if own_nic := self.worst[FIRST]:
            turns = sum(each.per_nic for each in running_on(own_nic)) / self.footprint.per_nic
            if turns > _STARVED:  # it sends too little for the rest of its way to matter
                self.worst[BETWEEN] = self.worst[LAST] = None

    def neighbours(self) -> list[Footprint]:
        """On all its crowded links, with itself."""
        return [each for link in self.crowded for each in running_on(link)]

    def others(self) -> list[tuple[Link, Footprint]]:
        """On its worst links."""
        met = [(link, each) for link in self.worst if link for each in running_on(link)]
        return [(link, each) for link, each in met if each is not self.footprint]


class Situations(Paces):
    learns = False

    def __init__(self, scenario: Scenario, network: Network, rules: Rules) -> None:
        self._findings = Findings(scenario, network, rules)
        self._standings: dict[Footprint, _Standing] = {}

    def of(self, phases: list[Phase]) -> list[tuple[Phase, Pace | None]]:
        standings = self._standings
        for phase in phases:
            standing = standings.get(phase.footprint)
            if standing is None or standing.phase is not phase:
                standing = standings[phase.footprint] = _Standing(phase)
            standing.look()
        # Whether it is held back matters to those that it meets, and so does its pace.
        footprints = [phase.footprint for phase in phases]
        for phase in phases:
            footprints += standings[phase.footprint].neighbours()
        affected = [standings[each] for each in dict.fromkeys(footprints)]
        for standing in affected:
            self._find_outcome(standing)
        self.trials = self._findings.account
        return [(each.phase, each.outcome and self._pace(each, each.outcome)) for each in affected]

    def spread(self) -> float:
        return self._findings.spread()

    def before_change(self) -> None:
        self._findings.suspend()

    def after_change(self) -> None:
        self._findings.resume()

    def _find_outcome(self, standing: _Standing) -> None:
        footprint, standings, worst = standing.footprint, self._standings, standing.worst
        rivals = frozenset(
            [(link.tier, it.kind, standings[it].is_held_back) for link, it in standing.others()]
        )
        situation = (footprint.kind, rivals, *[link and link.crowding for link in worst])
        occasion = None
        if (between := worst[BETWEEN]) and between.is_uneven:
            occasion = (footprint, frozenset(standing.neighbours()))
        if (situation, occasion, footprint.traced_on) == standing.situation:
            return
        sample = partial(sample_around, footprint, worst)
        finding = self._findings.of(situation, occasion, standing.is_new, sample)
        standing.situation = (situation, occasion, footprint.traced_on)
        standing.outcome = finding.outcome
        if finding.outcome is None:
            return
        if finding.sample.rivals or standing.finding is None:
            standing.finding = finding
        elif after := self._findings.after(standing.finding):
            standing.outcome = max(finding.outcome, after, key=attrgetter("slowdown"))

    def _pace(self, standing: _Standing, outcome: Outcome) -> Pace:
        footprint = standing.footprint
        time = self._slowdown(standing, outcome) * footprint.idle_time
        # A trial shows the worst links, and the others count little.
        share = min(len(standing.crowded) / len(footprint.tiers[FIRST]), 1) or 1
        congestion = outcome.congestion
        if any(congestion):
            congestion = Congestion().plus(congestion, share * footprint.bytes)
        return Pace(time, congestion, outcome.blocked * share * time)

    def _slowdown(self, standing: _Standing, outcome: Outcome) -> float:
        """Shorter rivals cost it only their bytes, however long other links make them last."""
        footprint = standing.footprint
        rivals = [self._standings[each] for _, each in standing.others()]
        paces = [each.outcome.slowdown for each in rivals if each.outcome]
        if not (paces and outcome.rival_slowdown) or footprint.crowds_itself:
            return outcome.slowdown
        if any(each.footprint.idle_time >= footprint.idle_time for each in rivals):
            return outcome.slowdown
        lost = (1 - 1 / outcome.slowdown) * min(outcome.rival_slowdown / min(paces), 1)
        return 1 / (1 - lost)
