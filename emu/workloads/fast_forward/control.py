"""Decides when anything may be skipped, and keeps the account of what was."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from emu.fabric.port import Port
from emu.network import Network
from emu.nic.nic import Nic
from emu.scenario.cost import can_be_tried, is_affordable, needs_trials, packet_hops
from emu.scenario.scenario import Scenario
from emu.scenario.tables import failures
from emu.scenario.tables.congestion import PLUGIN
from emu.scenario.tables.jobs import Collective, Job, Training
from emu.scenario.tables.llm import Llm
from emu.scenario.tables.topology import find_sender
from emu.scenario.tables.trace import Trace
from emu.transports.connections import Connection, Connector
from emu.workloads.fast_forward.backlog import Backlog, NicShare
from emu.workloads.fast_forward.groups import Groups
from emu.workloads.fast_forward.paths import Account, ends_of
from emu.workloads.fast_forward.phases.running import Phases
from emu.workloads.fast_forward.repeats import Repeats
from emu.workloads.fast_forward.steadiness import Rules
from emu.workloads.fast_forward.trials.situations import Situations
from emu.workloads.jobs import JobRun, ModelRun
from protocols.clock import MICROSECOND, NEVER
from protocols.congestion.base import BECNS, CNPS, MULTIPATH_ACKS, TCP_ACKS

_WARY_SHARE = 1 / 3  # of a run, which must pass without a sign of chance
# Packets run for this long before and after a change, so that it finds full queues and cables.
_MARGIN, _MARGIN_ROUND_TRIPS = 100 * MICROSECOND, 10
_USUAL_HOPS = 6
_FEWEST_REPEATS = 6  # it takes four to learn a phase


class FastForward:
    def __init__(self, scenario: Scenario, network: Network, connector: Connector) -> None:
        self._scenario = scenario
        self._network = network
        self._engine = network.engine
        self._rules = rules = _rules_of(scenario, connector)
        self._margin = max(_MARGIN, _MARGIN_ROUND_TRIPS * rules.round_trip)
        workloads, hops = scenario.tables.workload, packet_hops(scenario)
        self.groups = Groups(self._engine, rules, self._may_skip)
        self._repeats = Repeats(self._may_skip, rules.probes_for_loss)
        paces = Situations(scenario, network, rules) if needs_trials(scenario) else self._repeats
        self.phases = Phases(scenario, network, rules, paces)
        # When transfers collide decides when the next ones do, so the least skip can grow.
        mixes = any(isinstance(each, Llm | Trace | Training) for each in workloads)
        # Beside other traffic, it also decides whose rate or window is cut, or who times out.
        has_company = len(workloads) > 1 and any(isinstance(each, Job) for each in workloads)
        self._minds_queues = has_company and scenario.mechanisms.algorithm != "none"
        is_fragile = self._minds_queues or ((mixes or has_company) and rules.leaves_to_chance)
        is_wary = is_fragile and is_affordable(hops)
        self._wary_hops = round(hops * _WARY_SHARE) if is_wary else None
        self._last_start = 0  # of a workload
        self._hops_by_then = 0
        self._backlogs: list[Backlog] = []
        # Where RC loses packets, one more header can decide which flow times out.
        has_rivals = len(workloads) > 1 or len(scenario.transfers) > 1
        never_cuts = is_wary or (rules.is_lossy and not rules.probes_for_loss and has_rivals)
        share = partial(NicShare, rules.leaves_to_chance, never_cuts, self._chance_may_rule)
        self._shares = defaultdict[Nic, NicShare](share)
        self._strangers: list[JobRun] = []
        self._opening: list[JobRun] = []
        self._held_until = 0
        self._is_retracing = False

    def start(self) -> None:
        """Call as the workload's clock starts."""
        now, detection = self._engine.now, self._scenario.tables.failover.detection
        self._last_start = now + max((it.start for it in self._scenario.tables.workload), default=0)
        for _, fault in failures.timed_faults(self._scenario):
            for at, until in failures.spans_of(fault):
                if not failures.lets_traffic_settle(fault):
                    self._hold_throughout(now + at, NEVER if until is None else now + until)
                    continue
                self._hold_around(now + at, now + at, self._ports_cut_by(fault))
                self._hold_around(now + at + detection, now + at + detection)
                for time in [] if until is None else [until, until + detection]:
                    self._hold_around(now + time, now + time)

    def adopt(self, job: JobRun) -> None:
        """Call before it is launched."""
        table, phases = job.job.table, self.phases
        repeats = isinstance(table, Collective) and table.iterations >= _FEWEST_REPEATS
        recurs = (repeats or isinstance(job, ModelRun)) and not table.absent
        if recurs if phases.paces.learns else can_be_tried(table):
            phases.adopt(job.links)
        else:
            self._strangers.append(job)
            self._engine.call_at(self._engine.now + table.start, phases.add_stranger)
        job.links.fast_forward = self
        # Such connections get their paths in the order in which they open, which a skip upsets.
        hashes = self._rules.hashes and not table.hashes_by_name
        if table.opens_connections_late and hashes and len(self._network.switches) > 1:
            self._opening.append(job)

    def backlog(
        self,
        connection: Connection,
        post: Callable[[int], None],
        on_message: Callable[[], None],
    ) -> Backlog:
        ends = ends_of(connection, with_acks=bool(self._scenario.tables.fault))
        share, join = self._shares[ends.sender], self.groups.join
        self._backlogs.append(Backlog(connection.local, ends, share, post, on_message, join))
        return self._backlogs[-1]

    def on_flow(self, is_start: bool) -> None:
        if is_start:
            self.phases.add_stranger()
        else:
            self.phases.remove_stranger()

    def look(self) -> None:
        """Call between events. Whatever a controller hears of may change a route."""
        if self._network.channel.inputs:
            self._hold(self._engine.now + self._margin)
        for job in [each for each in self._strangers if each.is_complete]:
            self._strangers.remove(job)
            self.phases.remove_stranger()

    def busy_until(self) -> int:
        """Until then, a fabric without packets has not stalled."""
        skips = self._engine.next_time() if self.groups.skipping else 0
        return max(self.phases.sleeping_until, 0 if skips == NEVER else skips)

    def finish(self) -> Account:
        """Call once, when the run has ended."""
        self.groups.wake_all()
        recurring = byte_hops = 0.0
        for footprint in self.phases.finish():
            footprint.credit()
            recurring += footprint.skipped * footprint.bytes
            byte_hops += footprint.skipped * footprint.byte_hops
        used = [each for each in self._backlogs if each.skipped]
        steady = sum(each.skipped for each in used)
        byte_hops += sum(each.skipped * each.path().hops for each in used)
        return Account(
            sum(each.delivered for each in self._backlogs) - steady,
            steady,
            round(recurring),
            byte_hops,
            self.groups.congestion.plus(self.phases.congestion),
            self.phases.paces.spread(),
            self.phases.paces.trials,
        )

    def _may_skip(self) -> bool:
        if self._engine.now <= self._held_until or self._chance_may_rule():
            return False
        return all(job.ends[0] is not None for job in self._opening)

    def _chance_may_rule(self) -> bool:
        """It does once a rate is cut or a packet lost, and may until all have run for a while."""
        if self._wary_hops is None:
            return False
        ledger = self._network.ledger
        if self._engine.now < self._last_start:
            self._hops_by_then = ledger.packet_hops
        is_early = ledger.packet_hops - self._hops_by_then < self._wary_hops
        has_queued = self._repeats.has_given_up or (self._minds_queues and self.groups.has_queued)
        return bool(is_early or ledger.cnps or ledger.drops or has_queued)

    def _ports_cut_by(self, fault: failures.TimedTable) -> list[Port]:
        network, topology = self._network, self._scenario.topology
        if isinstance(fault, failures.LinkDown):
            return list(network.ports[find_sender(topology, fault.link, "link")].ends())
        if isinstance(fault, failures.SwitchDown):
            return [it for end in topology.ends(fault.switch) for it in network.ports[end].ends()]
        return []

    def _hold_throughout(self, start: int, end: int) -> None:
        self._hold_around(start, end)
        self._engine.call_at(max(start - self._margin, self._engine.now), self.phases.add_stranger)
        if end != NEVER:
            self._engine.call_at(end + self._margin, self.phases.remove_stranger)

    def _hold_around(self, start: int, end: int, failing: Sequence[Port] = ()) -> None:
        begin = max(start - self._margin, self._engine.now)
        self._engine.call_at(begin, partial(self._hold, min(end + self._margin, NEVER), failing))

    def _hold(self, until: int, failing: Sequence[Port] = ()) -> None:
        self._held_until = max(self._held_until, until)
        self.groups.wake_all()
        self.phases.before_change(failing)
        if not self._is_retracing:
            self._is_retracing = True
            self._engine.call_at(self._held_until, self._retrace)

    def _retrace(self) -> None:
        if self._engine.now < self._held_until:
            self._engine.call_at(self._held_until, self._retrace)
            return
        self._is_retracing = False
        for backlog in self._backlogs:
            backlog.forget_path()
        self.groups.regroup_all()
        self.phases.after_change()


def _rules_of(scenario: Scenario, connector: Connector) -> Rules:
    tables, mechanisms = scenario.tables, scenario.mechanisms
    needs, is_plugin = connector.congestion.algorithm.needs, mechanisms.algorithm == PLUGIN
    one_way = _USUAL_HOPS * (scenario.topology.longest_delay() + tables.switch.latency)
    sprays = scenario.transport.sprays or scenario.routes_adaptively
    return Rules(
        round_trip=2 * (one_way + tables.nic.send_latency + tables.nic.receive_latency),
        recovers_by_clock=needs in (CNPS, BECNS) or is_plugin,
        probes_for_loss=TCP_ACKS in scenario.transport.feedback(scenario) or is_plugin,
        is_lossy=not (mechanisms.infiniband or mechanisms.pfc or needs == MULTIPATH_ACKS),
        expects_drops=needs == MULTIPATH_ACKS,
        sprays=sprays,
        hashes=not (sprays or mechanisms.infiniband),
    )
