"""Real OpenSM as a run's subnet manager. It stays until the run ends, to answer for its paths."""

import ctypes
import re
import signal
import subprocess
import time
from collections.abc import Callable
from functools import partial

from controller.messages import Attached, Input, PacketIn, PacketOut, Reply
from emu.management.subnet import SubnetAgent
from emu.network import Network
from emu.runners.tools.bridge import POLL_S, Bridge
from emu.runners.tools.installation import find_program
from emu.scenario.load.errors import ScenarioError
from emu.scenario.scenario import Scenario
from protocols.wire.infiniband.administration import PathMessage, PathRecord
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.link import decode_infiniband, encode_local_packet
from protocols.wire.infiniband.mad import Method
from protocols.wire.packet import DEFAULT_PKEY

_SILENCE_S = 600  # routing thousands of hosts can take it minutes
_SET_PARENT_DEATH_SIGNAL = 1
_ENGINE_USED = re.compile(r"(\w+) tables configured on all switches")
_COMPLAINT = re.compile(r"-> (?:\w+: )?(?:ERR \w+: )?(.*(?:disabling|ERR|not fat-tree).*)")
_FAILURE = "Errors during initialization"
# One thread and one SMP at a time, so that it finds the subnet in the same order in every run.
_OPTIONS = """
single_thread TRUE
max_wire_smps 1
max_wire_smps2 1
sweep_interval 0
force_log_flush TRUE
fsync_high_avail_files FALSE
max_msg_fifo_timeout 0
"""


class OpenSm:
    def __init__(
        self, scenario: Scenario, network: Network, should_stop: Callable[[], bool]
    ) -> None:
        self._program = find_program("opensm")
        self._scenario = scenario
        self._network = network
        self._should_stop = should_stop
        self.bridge = Bridge(scenario, network)
        self._log = self.bridge.folder / "manager.log"
        self._process: subprocess.Popen[bytes] | None = None

    def handle(self, now: int, event: Input) -> Reply:
        if isinstance(event, Attached):
            self._bring_up()
        elif isinstance(event, PacketIn):
            query = Datagram.from_packet(decode_infiniband(event.data))
            if query and not query.is_smp and (answer := self._ask(query)):
                data = encode_local_packet(answer.to_packet(0, DEFAULT_PKEY))
                return Reply([PacketOut(event.datapath, event.port, data)], None)
        return Reply([], None)

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self.bridge.close()

    def _bring_up(self) -> None:
        self._start()
        with self.bridge.opened():
            last_heard = time.monotonic()
            while not self._should_stop():
                if self.bridge.serve():
                    last_heard = time.monotonic()
                elif self._is_up():
                    break
                else:
                    self._check_alive(last_heard)
        for nics in self._network.hosts.values():
            for agent in (nic.agent for nic in nics):
                if isinstance(agent, SubnetAgent) and agent.consult is not None:
                    agent.consult = self._consult

    def _start(self) -> None:
        folder, routing = self.bridge.folder, self._scenario.routing
        options = {"routing_engine": routing.engine, "log_file": self._log}
        # The machine's own configuration has no say.
        for name in ("partition_config_file", "qos_policy_file", "prefix_routes_file"):
            options[name] = folder / "absent"
        if routing.roots:
            roots = [self.bridge.nodes[self._network.switches[root]] for root in routing.roots]
            options["root_guid_file"] = roots_file = folder / "roots"
            roots_file.write_text(
                "".join(f"{root.attributes.nameplate.node_guid:#018x}\n" for root in roots)
            )
        settings = folder / "manager.conf"
        settings.write_text(_OPTIONS + "".join(f"{k} {value}\n" for k, value in options.items()))
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "--config", str(settings)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=self.bridge.environment(),
                start_new_session=True,  # Ctrl-C is for the run
                preexec_fn=partial(
                    ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL)
                ),
            )

    def _is_up(self) -> bool:
        log, wanted = self._log.read_text(errors="replace"), self._scenario.routing.engine
        used = _ENGINE_USED.search(log)
        if used and used[1] != wanted:
            fix = (
                "raise credits.lanes, or use updn" if wanted == "dfsssp" else "name another engine"
            )
            raise ScenarioError(
                f"fabric.routing: OpenSM's {wanted} does not fit this topology, and it fell back "
                f"to {used[1]}{self._complaint()}; {fix}"
            )
        if _FAILURE in log:
            raise ScenarioError(f"subnet.manager: OpenSM could not bring it up{self._complaint()}")
        return "SUBNET UP" in log

    def _check_alive(self, last_heard: float) -> None:
        assert self._process is not None
        if (code := self._process.poll()) is not None:
            last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[-1]
            raise ScenarioError(
                f"subnet.manager: OpenSM exited with {code}{self._complaint() or f': {last_line}'}"
            )
        if time.monotonic() - last_heard > _SILENCE_S:
            raise ScenarioError(f"subnet.manager: OpenSM said nothing for {_SILENCE_S} s")

    def _complaint(self) -> str:
        found = _COMPLAINT.search(self._log.read_text(errors="replace"))
        return f" ({found[1].strip()})" if found else ""

    def _ask(self, query: Datagram) -> Datagram | None:
        """The model waits, so OpenSM takes no virtual time."""
        manager = next(iter(self.bridge.managers.values()), None)
        if manager is None:
            return None
        manager.deliver(query)
        asked = time.monotonic()
        while not self._should_stop():
            for _, answer in self.bridge.server.receive(POLL_S):
                if answer.is_response and answer.transaction == query.transaction:
                    return Datagram(manager.node.lid, query.slid, answer.mad)
            self._check_alive(asked)
        return None

    def _consult(self, query: PathRecord) -> PathRecord | None:
        packet = PathMessage(Method.GET, 0, query).to_packet(query.slid, 0, DEFAULT_PKEY)
        datagram = Datagram.from_packet(packet)
        answer = datagram and self._ask(datagram)
        message = answer and PathMessage.from_packet(answer.to_packet(0, DEFAULT_PKEY))
        return message.record if message and not message.status else None
