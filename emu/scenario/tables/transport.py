"""What a scenario must know of its transport before it runs."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from controller.messages import Policy
from emu.scenario.tables.fabric import Fabric
from emu.scenario.tables.mechanism import Ignored, TransportTable
from emu.scenario.tables.nic import QUEUE_PAIR_KEYS, Nic
from protocols.transport.infiniband.context import rounded_ack_timeout

if TYPE_CHECKING:
    from emu.scenario.reader import TableReader
    from emu.scenario.scenario import Scenario


class TransportSpec(ABC):
    """The half of emu.transports.transport.Transport that needs no NIC."""

    title = ""  # in a report; by default its name in the registry
    table: type[TransportTable] | None = None
    sprays = False  # its packets take every shortest path, as they do under adaptive routing
    has_verbs = False  # queue pairs and CM, for host programs and timelines
    has_sockets = False  # for the shell's `tcp` command
    runs_plugins_unasked = False  # otherwise only where the scenario sets ecn.enabled
    has_ecn_thresholds = False  # of its own, in place of [ecn]'s
    carries_telemetry = False  # on Ethernet, its packets have room for switches' records
    packets_hold_data = False  # else they carry a fixed pattern, whatever a SEND holds
    fault_keys: tuple[str, ...] = ()  # of opcode, qp and psn, those that its packets have
    nic_keys: tuple[str, ...] = ()  # of the queue pair attributes in [nic], those that it obeys
    timeout_follows: tuple[str, ...] = ("nic.ack_timeout", "nic.timers")  # in its timer's default

    @abstractmethod
    def largest_packet(self, fabric: Fabric, infiniband: bool) -> int:
        """In bytes, as captured. Buffers, headroom and credits are sized by it."""

    def ignored_nic_keys(self, scenario: "Scenario") -> Ignored:
        keys = (key for key in QUEUE_PAIR_KEYS if key not in self.nic_keys)
        return dict.fromkeys(keys, "to InfiniBand's and RoCE's queue pairs")

    def timeout(self, scenario: "Scenario") -> tuple[str, int]:
        """The key of its retransmission timer, and how long that first runs."""
        return "nic.ack_timeout", rounded_ack_timeout(scenario.tables.nic.ack_timeout)

    def kernel_latency(self, scenario: "Scenario") -> tuple[str, int] | None:
        """Its key and its value, if the hosts' kernels carry this transport."""
        return None

    def time_to_give_up(self, reader: "TableReader") -> int:
        """How long it may retry with no progress. A run counts as stalled only after that."""
        nic = reader.table(Nic)
        return 4 * (nic.retry_count + 1) * rounded_ack_timeout(nic.ack_timeout)

    def feedback(self, scenario: "Scenario") -> tuple[str, ...]:
        """What it gives a congestion control, and so which it can run. See congestion.base."""
        return ()

    def default_algorithm(self, scenario: "Scenario") -> str:
        """Its congestion control, where the scenario names none."""
        return scenario.preset.algorithm

    def switch_policies(self, scenario: "Scenario", priorities: tuple[int, ...]) -> list[Policy]:
        """What it needs of Ethernet switches on those priorities, beside [pfc] and [ecn]."""
        return []
