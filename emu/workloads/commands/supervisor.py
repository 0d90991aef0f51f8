"""Starts commands on their hosts, takes their calls, and keeps how each ended."""

import errno
import fcntl
import inspect
import os
import re
import resource
import signal
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from ipaddress import ip_address
from pathlib import Path

from msgspec import structs

from emu.fabric.addresses import gid_of, ip_of, link_local_gid
from emu.network import Network
from emu.nic.nic import Nic
from emu.nic.rdma_cm import Directory
from emu.scenario import schema
from emu.scenario.load.errors import ScenarioError
from emu.scenario.scenario import Scenario
from emu.scenario.tables.commands import command_line, hosts_of
from emu.scenario.tables.transfers import priority_of
from emu.transports.connections import Connector
from emu.workloads.commands import init, linux, proc
from emu.workloads.commands.abi import Unsupported
from emu.workloads.commands.adapter import Adapter
from emu.workloads.commands.build import Unavailable, find_library
from emu.workloads.commands.dma import Dma, PeerWrites
from emu.workloads.commands.ibverbs import TEARDOWN_TIME, IbVerbs
from emu.workloads.commands.ranks import MPI_SETTINGS, Ranks
from emu.workloads.commands.sandbox import Sandbox
from emu.workloads.commands.scheduler import Scheduler
from emu.workloads.commands.system_calls import SystemCalls
from emu.workloads.commands.tasks import Command, LibraryCall, Outcome, Process, Routine, Thread
from emu.workloads.commands.ucma import Ucma
from emu.workloads.programs.run import ProgramRun
from protocols.clock import MICROSECOND, NEVER, SECOND

_LIBRARY_CALL = 4791  # SYS_RDMALAB of clock.c
_LINUX_CM_TIMEOUT = 20  # 4.3 s
_MOST_OUTPUT_BYTES = 2**20
_MOST_SET_UP_BYTES = 2**20
_SENT_BYTES = re.compile(rb"\b(?:ib|eth)0:(?:\s*\d+\b){8}\s+(\d+)")
_MPI = re.compile(rb"/libmpi(ch)?\.so")
_OTHER_MPI = "an MPI other than Open MPI 4"
_SETTINGS = MPI_SETTINGS | {
    "UCX_TLS": "^tcp",  # TCP does not cross the fabric
    "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
}


class CommandSupervisor:
    def __init__(
        self, scenario: Scenario, network: Network, connector: Connector, epoch: int
    ) -> None:
        self._scenario, self._network, self._connector = scenario, network, connector
        self._engine = network.engine
        self._resources = ExitStack()
        self._scheduler = Scheduler(network.engine, network.ledger, epoch, self._take, self._end)
        self._resources.callback(self._scheduler.close)
        self._calls = SystemCalls(self._scheduler, scenario.tables.seed)
        self._calls.before_exit = self._before_exit
        self._interface = "ib0" if scenario.mechanisms.infiniband else "eth0"
        self._adapters: dict[str, list[Adapter]] = {}
        self._peer_writes: dict[str, PeerWrites] = {}
        self._read_depths: dict[tuple[int, int], int] = {}
        self._roots: dict[str, int] = {}  # a descriptor of each host's /
        self._ucmas: dict[str, Ucma] = {}
        self._verbs: dict[Process, IbVerbs] = {}
        self._ranks: dict[Command, Ranks] = {}
        self._unfinished: dict[Command, None] = {}
        self._tcp_bytes: dict[str, int] = {}  # by host
        self._own_calls: dict[str, Callable[..., Outcome]] = {
            "attach": lambda thread: thread.give(self._scheduler.turn_file),
            "catch_up": lambda thread: self._scheduler.catch_up(thread),
            "idle": lambda thread: self._scheduler.idle(thread, "polls for a completion"),
            "spin": self._spin,
            "open_rdma_cm": self._open_rdma_cm,
        }

    def start(self, table: schema.Command) -> list[ProgramRun]:
        hosts, start = (
            hosts_of(table, self._scenario.topology, "host"),
            self._engine.now + table.start,
        )
        runs = [ProgramRun(structs.replace(table, host=host), start) for host in hosts]
        self._engine.call_at(start, partial(self._launch, table, runs))
        return runs

    def sleeping_until(self) -> int:
        """Until then a program may yet act: it sleeps, or its NIC has not run out of retries."""
        if not self._unfinished:
            return 0
        progress = self._network.ledger.last_progress
        retrying = [
            max(progress, each.last_send) + each.patience
            for each in self._unfinished
            if each.sending
        ]
        timers = [
            time for ucma in self._ucmas.values() for time in ucma.deadlines() if time != NEVER
        ]
        return max(
            self._scheduler.sleeping_until(), self._calls.timers.ringing_until(), *retrying, *timers
        )

    def record(self) -> None:
        """Notes what those that have not ended have printed, and are doing."""
        for command in self._unfinished:
            command.run.output = [_read_output(command.output)]
            command.run.obstacle = f"{self._scheduler.obstacle(command)}{command.causes()}"

    def warnings(self) -> list[str]:
        found = []
        for command in self._ranks:
            name = command.run.name
            found += [
                f"{name} asked for {what}, which is not supported" for what in command.unsupported
            ]
            found += [f"{name} {hazard}" for hazard in command.hazards]
        if busy := [host for host, size in self._tcp_bytes.items() if size > _MOST_SET_UP_BYTES]:
            found.append(
                f"{busy[0]} sent {self._tcp_bytes[busy[0]]:,} B through sockets, which take no "
                "time and do not cross the fabric"
            )
        return list(dict.fromkeys(found))

    def close(self) -> None:
        with self._resources:
            self.record()
            self._unfinished.clear()

    # Starting.

    @cached_property
    def _library(self) -> str:
        return str(find_library())

    @cached_property
    def _sandbox(self) -> Sandbox:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # a rank takes about a dozen
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        return self._resources.enter_context(closing(Sandbox()))

    def _launch(self, table: schema.Command, runs: list[ProgramRun]) -> None:
        ranks = Ranks([run.host for run in runs], self._scheduler)
        line, folder = command_line(table, "run"), str(Path(table.folder).absolute())
        for rank, run in enumerate(runs):
            environment = _SETTINGS | dict(os.environ) | line.environment
            environment |= ranks.environment(rank, init.LIBRARY) | {"PWD": folder}
            environment["LD_PRELOAD"] = (
                f"{init.LIBRARY} {environment.get('LD_PRELOAD', '')}".strip()
            )
            output = linux.memfd_create("output")
            self._resources.callback(os.close, output)
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
            request = {"path": line.path, "arguments": line.arguments, "folder": folder}
            rules = linux.filter_for([*self._calls.handlers, _LIBRARY_CALL])
            try:
                host = self._describe(run.host)
                more = {"environment": environment, "filter": rules}
                started = self._sandbox.start(host, request | more, output)
            except Unavailable as error:
                raise ScenarioError(f"{run.name} cannot run here: {error}") from None
            self._resources.callback(os.close, started.listener.descriptor)
            self._keep_files_true(run.host, started.pid)
            priority = priority_of(table, self._scenario.default_priority)
            limit = table.compute_limit / SECOND
            command = Command(run, started, output, limit, priority, table.dscp)
            ranks.commands.append(command)
            self._ranks[command], self._unfinished[command] = ranks, None
            self._scheduler.add(command)

    def _describe(self, host: str) -> dict[str, object]:
        """What init.py makes a host of, the first time."""
        adapters = self._adapters_on(host)
        # UCX takes hosts with one boot id for one machine, and would copy between them.
        boot_id = uuid.uuid5(uuid.NAMESPACE_DNS, host)
        files = self._common_files | {"/proc/sys/kernel/random/boot_id": f"{boot_id}\n"}
        for index, adapter in enumerate(adapters):
            files |= adapter.files(index, self._interface)
        return {
            "name": host,
            "interface": self._interface,
            "ips": self._ips_of(adapters[0].nic),
            "mac": adapters[0].nic.identity.to_bytes(6),
            "files": files,
            "library": self._library,
        }

    def _keep_files_true(self, host: str, pid: int) -> None:
        """A host's /sys follows its links. We reach it through the first of its processes."""
        if host in self._roots:
            return
        root = self._roots[host] = os.open(f"/proc/{pid}/root", os.O_PATH)
        self._resources.callback(os.close, root)

        def rewrite(index: int, adapter: Adapter) -> None:
            for path, text in adapter.files(index, self._interface).items():
                Path(f"/proc/self/fd/{root}{path}").write_text(text, encoding="utf-8")

        for index, adapter in enumerate(self._adapters[host]):
            adapter.on_port_change.append(partial(rewrite, index, adapter))

    def _ips_of(self, nic: Nic) -> list[bytes]:
        """Many programs set up over IPv4 alone, whatever their GIDs are."""
        return [
            ip_of(nic.identity, each)
            for each in sorted({4, self._scenario.tables.fabric.ip_version}, reverse=True)
        ]

    def _adapters_on(self, host: str) -> list[Adapter]:
        if host not in self._adapters:
            nics = self._network.hosts[host]
            self._adapters[host] = [
                Adapter(nic, self._scenario, self._connector, self._by_gid, self._read_depths)
                for nic in nics
            ]
            self._peer_writes[host] = PeerWrites(self._adapters[host][0].nic, self._scheduler)
        return self._adapters[host]

    @cached_property
    def _directory(self) -> Directory:
        return Directory(
            {name: nics[0] for name, nics in self._network.hosts.items()}, self._connector
        )

    @cached_property
    def _by_gid(self) -> dict[bytes, Nic]:
        nics = [nic for nics in self._network.hosts.values() for nic in nics]
        by_ip = {gid_of(self._connector.address_of(nic).ip): nic for nic in nics}
        return by_ip | {link_local_gid(nic): nic for nic in nics}

    @cached_property
    def _common_files(self) -> dict[str, str]:
        nics = self._directory.nics.values()
        names = [f"{ip_address(ip)} {nic.name}\n" for nic in nics for ip in self._ips_of(nic)]
        processors = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        processors = re.sub(r"(?m)^(cpu MHz\s*:).*", r"\1 1000.000", processors)
        return {
            "/etc/hosts": "".join(["127.0.0.1 localhost\n", *names]),
            "/etc/host.conf": "multi on\n",
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "/proc/cpuinfo": re.sub(
                r"(?m)^(model name\s*:).*", r"\1 rdmalab @ 1.00GHz", processors
            ),
        }

    # Calls.

    def _take(self, thread: Thread, call: linux.Call) -> Outcome:
        process = thread.process
        if process.is_loading:
            self._calls.after_exec(thread)
        if call.number != _LIBRARY_CALL:
            return self._calls.handlers[call.number](thread, *call.arguments)
        if (known := process.library_calls.get(call.arguments[0])) is None:
            known = process.library_calls[call.arguments[0]] = self._find_call(process, call)
        return self._answer(thread, known, call.arguments[1 : 1 + known.arguments])

    def _answer(self, thread: Thread, call: LibraryCall, arguments: tuple[int, ...]) -> Routine:
        try:
            outcome = call.handler(thread, *arguments)
            return outcome if isinstance(outcome, int) else (yield from outcome)
        except OSError as error:
            thread.process.command.note(call.name, error)
            if error.errno == errno.ENOMEM:  # it may post again until there is room
                yield from self._calls.in_vain(thread, "keeps posting to a full queue")
            raise

    def _find_call(self, process: Process, call: linux.Call) -> LibraryCall:
        name = process.memory.text(call.arguments[0], 100).decode(errors="replace")
        handler = self._own_calls.get(name)
        if name.startswith("PMI_"):
            handler = getattr(self._ranks[process.command], name, None)
        elif name.startswith(("ibv_", "_ibv_")):
            handler = getattr(self._verbs_of(process), name, None)

        def lacking(thread: Thread) -> int:
            raise Unsupported(name)

        handler = handler or lacking
        return LibraryCall(name, handler, len(inspect.signature(handler).parameters) - 1)

    def _verbs_of(self, process: Process) -> IbVerbs:
        if process not in self._verbs:
            host = process.command.run.host
            dma = Dma(process.memory, self._peer_writes[host])
            self._verbs[process] = IbVerbs(process, self._adapters[host], dma, self._scheduler)
            process.on_end.append(lambda: self._verbs.pop(process).close())
        return self._verbs[process]

    def _spin(self, thread: Thread, state: int) -> Routine:
        if not thread.process.has_spun:  # it would keep us from the core, and so from probing it
            thread.process.command.started.listener.share_core(False)
        thread.process.has_spun = True
        if state != thread.spin:
            thread.spin = state
            thread.note_work()
        return self._scheduler.idle(thread, "spins on its memory", shortest=100 * MICROSECOND)

    def _open_rdma_cm(self, thread: Thread) -> int:
        if ucma := self._ucma_on(thread.process.command.run.host):
            return ucma.open(thread)
        raise Unsupported("RDMA CM on a host that also runs a Python program")

    def _ucma_on(self, host: str) -> Ucma | None:
        programs = (
            each for each in self._scenario.tables.workload if isinstance(each, schema.Program)
        )
        if (
            host not in self._ucmas
            and host in self._directory.ips
            and all(each.host != host for each in programs)
        ):
            settings = replace(self._connector.cm_settings(), cm_timeout_code=_LINUX_CM_TIMEOUT)
            adapter, calls = self._adapters_on(host)[0], self._calls
            self._ucmas[host] = Ucma(
                adapter, settings, self._directory, self._scheduler, calls, self._ucma_on
            )
        return self._ucmas.get(host)

    # Ending.

    def _before_exit(self, process: Process) -> int:
        command = process.command
        ranks = self._ranks[command]
        is_alone = len(ranks.hosts) > 1 and command not in ranks.joined
        if is_alone and _MPI.search(Path(f"/proc/{process.pid}/maps").read_bytes()):
            command.unsupported[_OTHER_MPI] = None
        if sent := _SENT_BYTES.search(proc.read(process.pid, "net/dev")):
            self._tcp_bytes[command.run.host] = int(sent[1])
        return TEARDOWN_TIME if process in self._verbs and command.sending else 0

    def _end(self, command: Command) -> None:
        run = command.run
        del self._unfinished[command]
        run.exit_code = code = self._sandbox.exit_code(command.started)
        run.output = [_read_output(command.output)]
        run.end = self._network.ledger.last_progress = self._engine.now
        if code < 0:
            run.error = run.error or f"a signal, {signal.strsignal(-code)}{command.causes()}"
        elif code:
            run.error = run.error or f"exit code {code}{command.causes()}"
        elif _OTHER_MPI in command.unsupported:
            run.error = run.error or f"ranks that never met, since it has {_OTHER_MPI}"


def _read_output(file: int) -> str:
    size, half = os.fstat(file).st_size, _MOST_OUTPUT_BYTES // 2
    if size <= _MOST_OUTPUT_BYTES:
        return os.pread(file, size, 0).decode(errors="replace")
    gap = f"\n[{size - 2 * half:,} bytes are left out]\n".encode()
    return (os.pread(file, half, 0) + gap + os.pread(file, half, size - half)).decode(
        errors="replace"
    )
