"""Workloads that run on GPUs: a collective, training and inference."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from emu.scenario.tables.jobs import LIBRARIES, Collective, Inference, Training
from emu.scenario.tables.placement import Gpu
from emu.workloads.collectives.libraries import communicator_for
from emu.workloads.collectives.nccl.communicator import NcclCommunicator
from emu.workloads.collectives.nccl.tuner import Choice
from emu.workloads.collectives.operation import Communicator
from emu.workloads.collectives.schedules import (
    ELEMENT_BYTES,
    buffers_through_a_host,
    bus_factor,
    elements_in,
)
from emu.workloads.interconnect import Interconnect
from emu.workloads.process import Process, Signal
from emu.workloads.streams import Groups
from protocols.clock import NANOSECOND, SECOND
from protocols.randomness import Random

_MOST_RANKS_NAMED = 4


class JobRun:
    """What every job has: its ranks, and its timed iterations or requests."""

    noun = "iterations"

    def __init__(self, links: Interconnect, timed: int) -> None:
        self.links = links
        self.job = links.job
        self.gpus = links.job.gpus
        self.engine = links.engine
        self.start: int | None = None
        self.starts: list[int | None] = [None] * timed
        self.ends: list[int | None] = [None] * timed
        self._unfinished = timed
        self._last_end = 0
        self._has_begun = False

    def main(self) -> Process:
        raise NotImplementedError

    def launch(self) -> None:
        self.start = self.engine.now + self.job.table.start
        self.links.processes.call_at(self.start, self._begin)

    @property
    def is_complete(self) -> bool:
        return not self._unfinished

    @property
    def error(self) -> str | None:
        return self.links.error

    @property
    def elapsed(self) -> int | None:
        return None if self._unfinished or self.start is None else self._last_end - self.start

    def is_present(self, rank: int) -> bool:
        return self.gpus[rank].host not in self.job.table.absent

    def end_one(self, index: int) -> None:
        self.ends[index] = self._last_end = self.engine.now
        self._unfinished -= 1

    def _begin(self) -> None:
        self._has_begun = True
        self.links.processes.run(self.main())

    def stall_reason(self) -> str:
        if not self._has_begun:
            return "none of its ranks had started"
        missing = [
            f"rank {rank} ({gpu.host})"
            for rank, gpu in enumerate(self.gpus)
            if not self.is_present(rank)
        ]
        if not missing:
            return f"{self._unfinished} of {len(self.ends)} {self.noun} left"
        names = ", ".join(missing[:_MOST_RANKS_NAMED])
        if len(missing) > _MOST_RANKS_NAMED:
            names += f" and {len(missing) - _MOST_RANKS_NAMED} more"
        return f"{names} never started"


class CollectiveRun(JobRun):
    """Timed from the instant its ranks start until the last has its result."""

    def __init__(self, table: Collective, links: Interconnect) -> None:
        super().__init__(links, table.iterations)
        self.table = table
        self._group = communicator_for(links, self.gpus, table.op, table.chosen_algorithm)
        self.wrong_elements = 0

    @property
    def error(self) -> str | None:
        wrong = self.wrong_elements
        return f"{wrong:,} elements are wrong" if wrong else self.links.error

    def main(self) -> Process:
        if self.links.run_phase is not None:
            yield from self._iterate_as_phases()
            return
        for iteration in range(self.table.iterations):
            self.starts[iteration] = self.engine.now
            operation = self._group.operation(self.table.size, self.table.check)
            for rank in filter(self.is_present, range(len(self.gpus))):
                operation.start(rank)
            yield operation.finished
            if operation.numbers and (wrong := operation.numbers.count_wrong()):
                self.wrong_elements = wrong
                return
            self.end_one(iteration)

    def _iterate_as_phases(self) -> Process:
        table = self.table
        batch = Groups(self.links, [self.gpus], table.op, table.chosen_algorithm, quick=False)
        for iteration in range(table.iterations):
            self.starts[iteration] = self.engine.now
            yield batch.run(table.size)
            self.end_one(iteration)

    @property
    def buffer_bytes(self) -> int:
        """The table's size, rounded as nccl-tests does."""
        return elements_in(self._group.schedule, self.table.size) * ELEMENT_BYTES

    @property
    def nccl_choice(self) -> Choice | None:
        group = self._group
        return group.choice(self.table.size) if isinstance(group, NcclCommunicator) else None

    def lower_bound(self) -> int:
        """The time for the bytes that must cross a host's links, without headers or latency."""
        table, hosts = self.table, self.job.hosts
        if len(hosts) == 1:
            buffers, rate = bus_factor(table.op, len(self.gpus)), table.host_link_rate
        else:
            buffers = buffers_through_a_host(
                table.op, table.chosen_algorithm, len(hosts), self.job.gpus_per_host
            )
            nics = self.links.network.hosts
            rate = max(sum(nic.port().rate_bps for nic in nics[host]) for host in hosts)
        return int(8 * self.buffer_bytes * buffers * SECOND / rate)


def passes_of(stage: int, stages: int, microbatches: int) -> Iterator[tuple[bool, int]]:
    """The 1F1B schedule of a pipeline stage, as (is backward, microbatch)."""
    lead = stages - 1 - stage
    for microbatch in range(microbatches + lead):
        if microbatch < microbatches:
            yield False, microbatch
        if microbatch >= lead:
            yield True, microbatch - lead


class TrainingRun(JobRun):
    """Iterations of compute and communication, with data, pipeline and expert parallelism.

    Ranks fill the stages in order. Within a stage, `tp` neighbours make one replica, and
    neighbours share experts.
    """

    def __init__(self, table: Training, links: Interconnect) -> None:
        super().__init__(links, table.iterations)
        self._table = table
        self._replicas = len(self.gpus) // table.stages
        self._tp = table.tp or 1
        self._gradients = self._groups(self._replicas, "allreduce", table.algorithm, self._tp)
        for_experts = table.algorithm if table.algorithm in LIBRARIES else "direct"
        self._experts = self._groups(table.experts, "alltoall", for_experts)
        self._activations = defaultdict[tuple[int, int, bool, int], Signal](Signal)
        self._ranks_left = [len(self.gpus)] * table.iterations
        self.compute_time = 0  # over all GPUs

    def main(self) -> Process:
        self.starts[0] = self.engine.now
        for rank in filter(self.is_present, range(len(self.gpus))):
            self.links.processes.run(self._train(rank))
        yield from ()

    def gpu_idle_share(self) -> float | None:
        gpu_time = (self.elapsed or 0) * len(self.gpus)
        return 1 - self.compute_time / gpu_time if gpu_time else None

    def _groups(self, size: int, op: str, algorithm: str, stride: int = 1) -> list[Communicator]:
        """Each run of `size` ranks holds `stride` groups, interleaved."""
        return [
            self._group(self.gpus[first + shard : first + size : stride], op, algorithm)
            for first in (range(0, len(self.gpus), size) if size > stride else ())
            for shard in range(stride)
        ]

    def _group(self, gpus: list[Gpu], op: str, algorithm: str) -> Communicator:
        return communicator_for(self.links, gpus, op, algorithm)

    def _train(self, rank: int) -> Process:
        table = self._table
        random = Random(self.links.connector.tables.seed, f"{self.job.key} rank {rank}")
        slowdown = table.slowdown if self.gpus[rank].host in table.stragglers else 1
        for iteration in range(table.iterations):
            noise = 1 + table.jitter * int(random.bits32()) / 2**32
            # A backward pass takes twice as long as a forward one.
            forward = table.compute * slowdown * noise / (3 * table.microbatches)
            reductions: list[Signal] = []
            stage = rank // self._replicas
            for backward, microbatch in passes_of(stage, table.stages, table.microbatches):
                step, pass_ = -1 if backward else 1, (iteration, backward, microbatch)
                if 0 <= stage - step < table.stages:
                    yield self._activations[rank, *pass_]
                    del self._activations[rank, *pass_]
                is_last = backward and microbatch == table.microbatches - 1
                early = reductions if is_last and table.overlap else None
                yield from self._pass(rank, 2 * forward if backward else forward, early)
                if 0 <= stage + step < table.stages:
                    self._send_activations(rank, rank + step * self._replicas, pass_)
            if not table.overlap:
                reductions = [self._reduce_bucket(rank) for _ in range(table.buckets)]
            yield from reductions
            self._finish(iteration)

    def _pass(self, rank: int, time: float, reductions: list[Signal] | None) -> Process:
        """Tokens go to their experts before the compute, and return after it."""
        yield from self._exchange_tokens(rank)
        slices = 1 if reductions is None else self._table.buckets
        for _ in range(slices):
            self.compute_time += round(time / slices)
            yield round(time / slices)
            if reductions is not None:
                reductions.append(self._reduce_bucket(rank))
        yield from self._exchange_tokens(rank)

    def _exchange_tokens(self, rank: int) -> Process:
        if self._experts:
            group, member = divmod(rank, self._table.experts)
            yield self._experts[group].join(member, self._table.expert_size or 0)

    def _reduce_bucket(self, rank: int) -> Signal:
        if not self._gradients or not self._table.size:
            return Signal(0)
        stage, place = divmod(rank, self._replicas)
        replica, shard = divmod(place, self._tp)
        group = self._gradients[stage * self._tp + shard]
        return group.join(replica, self._table.size // self._table.buckets)

    def _send_activations(self, rank: int, peer: int, pass_: tuple[int, bool, int]) -> None:
        arrived, size = self._activations[peer, *pass_], self._table.activation_size or 0
        self.links.send(self.gpus[rank], self.gpus[peer], size, arrived.fire)

    def _finish(self, iteration: int) -> None:
        """An iteration ends with its last rank, and the next is timed from then."""
        self._ranks_left[iteration] -= 1
        if not self._ranks_left[iteration]:
            self.end_one(iteration)
            if iteration + 1 < len(self.starts):
                self.starts[iteration + 1] = self.engine.now


class InferenceRun(JobRun):
    """Requests arrive at random, are prefilled on one GPU, and may be decoded on another."""

    noun = "requests"

    def __init__(self, table: Inference, links: Interconnect) -> None:
        super().__init__(links, table.requests)
        self._table = table
        per_host, ranks = self.job.gpus_per_host, len(self.gpus)
        self._clients = range(table.clients * per_host)
        self.decoders = range(ranks - table.decoders * per_host, ranks)
        self._servers = range(self._clients.stop, self.decoders.start)
        self._free_at = Counter[int]()
        self.cache_times: list[int | None] = [None] * table.requests
        # Over all requests.
        self.compute_time = table.requests * (table.prefill + table.decode)
        self.request_time = 0
        self.time_queued_for_gpus = 0

    def main(self) -> Process:
        """Arrivals never wait for answers, so a slow fabric does not thin its own load."""
        random = Random(self.links.connector.tables.seed, f"{self.job.key} requests")
        for request in range(self._table.requests):
            client = self._clients[random.below(len(self._clients))]
            self.links.processes.run(self._serve(request, client))
            gap = -math.log((random.bits32() + 1) / 2**32) * self._table.interval
            if request + 1 < self._table.requests:
                yield round(gap / NANOSECOND) * NANOSECOND

    def gpu_idle_share(self) -> float | None:
        gpu_time = (self.elapsed or 0) * (len(self._servers) + len(self.decoders))
        return 1 - self.compute_time / gpu_time if gpu_time else None

    def _serve(self, request: int, client: int) -> Process:
        table = self._table
        self.starts[request] = start = self.engine.now
        server = self._servers[request % len(self._servers)]
        yield self._send(client, server, table.request_size)
        if self.decoders:
            yield self._compute(server, table.prefill)
            decoder, sent_at = self.decoders[request % len(self.decoders)], self.engine.now
            yield self._send(server, decoder, table.cache_size or 0)
            self.cache_times[request] = self.engine.now - sent_at
            yield self._compute(decoder, table.decode)
            server = decoder
        else:
            yield self._compute(server, table.prefill + table.decode)
        yield self._send(server, client, table.response_size)
        self.request_time += self.engine.now - start
        self.end_one(request)

    def _send(self, src: int, dst: int, size: int) -> Signal:
        arrived = Signal()
        if self.is_present(src) and self.is_present(dst):
            self.links.send(self.gpus[src], self.gpus[dst], size, arrived.fire)
        return arrived

    def _compute(self, rank: int, time: int) -> int:
        """How long until it is done. A GPU serves one request at a time, in order."""
        self.time_queued_for_gpus += max(self._free_at[rank] - self.engine.now, 0)
        self._free_at[rank] = max(self._free_at[rank], self.engine.now) + time
        return self._free_at[rank] - self.engine.now


class ModelRun(JobRun):
    """A job that tells for itself what each kind of communication cost it: `llm` or `trace`."""

    def __init__(self, links: Interconnect, timed: int, kinds: Iterable[str]) -> None:
        super().__init__(links, timed)
        self.recorded: int | None = None  # the length of what it replays
        self.tokens = 0  # of an iteration, if known
        # Over all iterations.
        self.compute_time = 0  # and all GPUs
        self.bytes_sent = Counter(dict.fromkeys(kinds, 0))
        self.exposed = self.bytes_sent.copy()

    def exposed_inside(self) -> int:
        """The part that is known to have stayed inside hosts."""
        return 0

    def gpu_idle_share(self) -> float | None:
        gpu_time = (self.elapsed or 0) * len(self.gpus)
        return 1 - self.compute_time / gpu_time if gpu_time else None
