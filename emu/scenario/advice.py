"""Warnings about settings that are allowed, but probably defeat the experiment."""

from collections.abc import Callable, Iterable
from typing import get_args

from controller.withholding import MESSAGE_KINDS
from emu.scenario.cost import on_length, on_trials
from emu.scenario.scenario import Scenario
from emu.scenario.tables import profiles
from emu.scenario.tables.configs import advice_on_configs
from emu.scenario.tables.failures import LinkDegraded
from emu.scenario.tables.faults import Withhold
from emu.scenario.tables.jobs import Training
from emu.scenario.tables.placement import place_jobs
from emu.scenario.tables.policy import advice_on_policy
from emu.scenario.tables.programs import Program
from emu.scenario.tables.provisioning import idle_round_trip, round_trip_of
from emu.scenario.tables.routing import describe_loop
from emu.scenario.tables.subnet import uses_path_records
from emu.scenario.tables.trace import Trace
from emu.scenario.tables.traffic.files import flow_file_warnings
from topologies.input.units import DURATION

OnWarning = Callable[[str, str], None]  # given the names of the runs, and their warning


def announce(runs: Iterable[tuple[str, Iterable[str]]], on_warning: OnWarning) -> None:
    """From each run's name and warnings, to each warning once."""
    names: dict[str, dict[str, None]] = {}
    for name, warnings in runs:
        for warning in warnings:
            names.setdefault(warning, {})[name] = None
    for warning, whose in names.items():
        on_warning(", ".join(whose), warning)


def advice_on(scenario: Scenario) -> list[str]:
    advice = _on_topology(scenario) + _on_profile(scenario) + _on_withholding(scenario)
    advice += _on_tensor_parallelism(scenario) + _on_traces(scenario) + on_trials(scenario)
    return advice + _on_risks(scenario)


def on_hazards(scenario: Scenario) -> list[str]:
    """What is worth hearing before a run. No result has its length, which depends on the build."""
    return _on_risks(scenario) + on_length(scenario)


def _on_risks(scenario: Scenario) -> list[str]:
    """What may lose packets or hold them up."""
    advice = _on_loops(scenario) + _on_timeout(scenario) + _on_idle_nics(scenario)
    advice += advice_on_policy(scenario) + advice_on_configs(scenario)
    advice += flow_file_warnings(scenario.tables.workload)
    return advice + [line for table in scenario.used_tables for line in table.warnings(scenario)]


def _on_loops(scenario: Scenario) -> list[str]:
    mechanisms, routing = scenario.mechanisms, scenario.routing
    if not ((mechanisms.infiniband or mechanisms.pfc) and routing.may_loop()):
        return []
    loop = routing.loop((transfer.src, transfer.dst) for transfer in scenario.transfers)
    if loop is None:
        return []
    return [
        f"{routing.engine} routes close a {'credit loop' if mechanisms.infiniband else 'PFC cycle'}"
        f', {describe_loop(loop)}, so traffic can deadlock; fabric.routing = "updn" avoids it'
    ]


def _on_timeout(scenario: Scenario) -> list[str]:
    key, timeout = scenario.transport.timeout(scenario)
    trips = {
        f"the round trip during fault[{index}]": 2 * fault.delay
        for index, fault in enumerate(scenario.tables.fault)
        if isinstance(fault, LinkDegraded) and fault.delay
    }
    if key in scenario.given:  # a default is longer than any path's
        trips = _longest_round_trip(scenario, above=timeout) | trips
    return [
        f"{key} gives a timer of {_rounded(timeout)}, but {name} takes at least {_rounded(trip)}, "
        "so packets that were not lost will be retransmitted, and connections may fail; raise it"
        for name, trip in trips.items()
        if trip > timeout
    ][:1]


def _longest_round_trip(scenario: Scenario, above: int) -> dict[str, int]:
    topology, tables = scenario.topology, scenario.tables
    latency, mtu = tables.switch.latency, tables.fabric.mtu
    longest = idle_round_trip(topology, latency, mtu)
    if longest <= above:
        return {}
    pairs = {(each.src, each.dst, each.nics) for each in scenario.transfers}
    groups = [job.hosts for job in place_jobs(tables.workload, topology, tables.seed, True)]
    groups.append([each.host for each in tables.workload if isinstance(each, Program)])
    pairs |= {(hosts[0], host, (0, 0)) for hosts in groups for host in hosts if host != hosts[0]}
    for src, dst, nics in sorted(pairs):
        paths = scenario.paths.between(topology.ends(src)[nics[0]], topology.ends(dst)[nics[1]])
        trip = min((round_trip_of(hops, latency, mtu) for hops in paths), default=0)
        if trip > above:
            return {f"a full packet's round trip between {src} and {dst}": trip}
    return {}


def _rounded(time: int) -> str:
    return DURATION.format(int(float(f"{time:.3g}")))


def _on_idle_nics(scenario: Scenario) -> list[str]:
    """Two cables look like a bond, but a flow that names no NIC takes its host's first."""
    topology, tables = scenario.topology, scenario.tables
    if all(len(topology.peers[host]) == 1 for host in topology.hosts):
        return []
    chosen: set[str] = set()  # hosts whose NICs the workloads pick, or spread over
    for job in place_jobs(tables.workload, topology, tables.seed, True):
        chosen.update(job.hosts)
    hosts = {each.host: None for each in tables.workload if isinstance(each, Program)}
    for each in scenario.transfers:
        hosts[each.src] = hosts[each.dst] = None
        names = getattr(each.workload, "src", "") + (getattr(each.workload, "dst", None) or "")
        if each.workload.rail is not None or ":" in names:
            chosen.update((each.src, each.dst))
    idle = [host for host in hosts if host not in chosen and len(topology.peers[host]) > 1]
    if not idle:
        return []
    others = f" (likewise on {len(idle) - 1:,} more of the hosts)" if idle[1:] else ""
    return [
        f"traffic uses only the first of {idle[0]}'s {len(topology.peers[idle[0]])} cables"
        f"{others}: each is a NIC of its own, and NICs are not bonded; "
        "a flow's `rail` picks another"
    ]


def _on_tensor_parallelism(scenario: Scenario) -> list[str]:
    tables = scenario.tables
    if not any(isinstance(each, Training) for each in tables.workload):
        return []
    return [
        f"{job.key}: all {job.gpus_per_host} GPUs of a host are taken to hold the same gradients, "
        f"which the host sends once; with tensor parallelism each has its own, so set tp = "
        f"{job.gpus_per_host} (or tp = 1 to confirm)"
        for job in place_jobs(tables.workload, scenario.topology, tables.seed, True)
        if isinstance(job.table, Training) and job.table.size and job.table.tp is None
        if job.gpus_per_host > 1 and len(job.hosts) > job.table.stages
    ]


def _on_traces(scenario: Scenario) -> list[str]:
    return [
        f"workload[{at}]: {note}"
        for at, table in enumerate(scenario.tables.workload)
        if isinstance(table, Trace)
        for note in table.graph.notes
    ]


def _on_topology(scenario: Scenario) -> list[str]:
    notes = scenario.topology.notes
    return [f"the topology differs from its file: {'; '.join(notes)}"] if notes else []


def _on_profile(scenario: Scenario) -> list[str]:
    """A saved scenario holds its own fabric's latencies, which a new profile does not replace."""
    tables = scenario.tables
    actual = profiles.DeviceProfile(
        tables.switch.latency,
        tables.nic.send_latency,
        tables.switch.cut_through,
        tables.nic.match_latency,
    )
    if actual == profiles.device_profile(tables.fabric.profile, scenario.mechanisms.infiniband):
        return []
    for name in get_args(profiles.ProfileName):
        for wire in ("InfiniBand", "Ethernet"):
            if actual == profiles.device_profile(name, wire == "InfiniBand"):
                return [
                    f"[switch] and [nic] hold the latencies of profile {name} on {wire}, and "
                    "override fabric.profile; remove those keys to use the profile's own"
                ]
    return []


def _on_withholding(scenario: Scenario) -> list[str]:
    mechanisms = scenario.mechanisms
    sent = {"smp"} if mechanisms.infiniband else {"flow", "group", "lldp", "buffer-policy"}
    sent |= {"path-record"} if uses_path_records(scenario) else set()
    sent |= {"adaptive-policy"} if mechanisms.adaptive else set()
    sent |= {"ets-policy"} if any(table.ets for table in scenario.tables.policy) else set()
    sent |= {"dscp-policy"} if any(table.classify for table in scenario.tables.policy) else set()
    sent |= {"table-policy"} if scenario.configs.switches else set()
    sent |= {"pfc-policy"} if mechanisms.pfc else set()
    sent |= {"ecn-policy"} if mechanisms.ecn else set()
    sent |= {MESSAGE_KINDS[type(each)] for each in scenario.transport.switch_policies(scenario, ())}
    return [
        f"fault[{index}] withholds nothing, since this fabric's controller sends no {fault.message}"
        for index, fault in enumerate(scenario.tables.fault)
        if isinstance(fault, Withhold) and fault.message not in sent
    ]
