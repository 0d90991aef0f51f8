"""A switch's port that takes a real switch's tables: its own maps, groups, queues and scheduler."""

from mypy_extensions import i64

from controller import messages
from emu.fabric.arbiter import Scheduler
from emu.fabric.buffers import PriorityGroup, Quota, SharedMemory
from emu.fabric.device import Device
from emu.fabric.ethernet_port import EthernetSwitchPort
from emu.fabric.frame import Frame
from emu.fabric.port import Port
from emu.fabric.qos import DSCP_CLASSIFIER, BufferPool, QosProfile
from emu.fabric.timing import LinkTiming
from protocols.wire.packet import PRIORITIES, Packet


class _Queue:
    def __init__(self, queue: messages.Queue, quota: Quota) -> None:
        self.quota = quota
        self.marking: QosProfile | None = None
        self.dropping: QosProfile | None = None
        wred = queue.wred
        if wred is not None:
            curve = QosProfile()
            curve.kmin, curve.kmax, curve.pmax = wred.kmin, wred.kmax, wred.pmax
            if wred.drops:
                self.dropping = curve
            else:
                self.marking = curve


class ConfiguredPort(EthernetSwitchPort):
    """Its lanes are its queues. Until the controller sends its tables, it is like any other."""

    def __init__(
        self, device: Device, number: int, timing: LinkTiming, pool: BufferPool, qos: QosProfile
    ) -> None:
        super().__init__(device, number, timing, pool, qos)
        self._memory: SharedMemory | None = None
        self._classes = b""
        self._queue_of_class = b""
        self._group_of_class: list[PriorityGroup] = []
        self._queues: list[_Queue] = []

    def configure(self, policy: messages.PortPolicy, memory: SharedMemory) -> None:
        self._memory = memory
        whole = {each.pool: Quota(each, memory, {}) for each in policy.port_quotas}
        groups = [PriorityGroup(each, Quota(each.quota, memory, whole)) for each in policy.groups]
        self._queues = [_Queue(each, Quota(each.quota, memory, whole)) for each in policy.queues]
        self._classes = bytes(policy.classes)
        self._queue_of_class = bytes(policy.queue_of_class)
        self._group_of_class = [groups[index] for index in policy.group_of_class]

        self.qos = QosProfile()
        self.qos.dscp_map = bytes([policy.queue_of_class[each] for each in policy.classes])
        self.qos.pause_quanta = policy.quanta
        self.add_hook(DSCP_CLASSIFIER)
        masks = [0] * PRIORITIES
        classes = []
        for lane, queue in enumerate(policy.queues):
            classes.append((1 << lane, queue.level, queue.weight))
            for priority in queue.paused_by:
                masks[priority] |= 1 << lane
        self.lanes_of_priority = masks
        self.schedule_by(Scheduler(classes))

    def _longest_unchecked_queue(self) -> i64:
        return 0

    def admit(self, frame: Frame, egress: Port) -> bool:
        memory = self._memory
        if memory is None:
            return super().admit(frame, egress)
        assert isinstance(egress, ConfiguredPort)
        if self.checks_mtu and self._is_too_long(frame, egress):
            return False
        packet, size = frame.packet, frame.size
        traffic_class = self._class_of(packet)
        queue: _Queue | None = None
        if egress._memory is not None:
            frame.lane = egress._queue_of_class[traffic_class]
            queue = egress._queues[frame.lane]
        if size > memory.free or (queue is not None and not queue.quota.has_room(size)):
            egress.record_drop(packet, "buffer")
            return False
        if queue is not None and self._drops_early(queue):
            egress.record_drop(packet, "wred")
            return False
        group = self._group_of_class[traffic_class]
        is_admitted = group.admit(size)
        self._signal(group)
        if not is_admitted:
            self.record_drop(packet, "headroom" if group.priorities else "buffer")
            return False
        if queue is not None:
            queue.quota.add(size)
        memory.free -= size
        self.lane(frame.lane).held_bytes += size
        return True

    def _drops_early(self, queue: _Queue) -> bool:
        curve, queued = queue.dropping, queue.quota.used
        if curve is None or queued <= curve.kmin:
            return False
        return curve.should_mark(queued, self._pool.random)

    def _class_of(self, packet: Packet) -> i64:
        dscp = packet.ip_dscp()
        return 0 if dscp < 0 else self._classes[dscp]

    def _signal(self, group: PriorityGroup) -> None:
        wanted = self._pauser.wanted
        needed = wanted | group.priorities if group.pausing else wanted & ~group.priorities
        if needed != wanted:
            self._pauser.wanted = needed
            self.request_control()

    def release(self, index: i64, size: i64) -> None:
        if self._memory is None:
            super().release(index, size)
        else:
            self.lane(index).release(size, self.engine.now)  # for the search for deadlocks alone

    def clear_to_send(self, frame: Frame, bytes_behind: i64) -> bool:
        """A packet's memory is free from when it starts to leave."""
        self._free(frame)
        if self._memory is None:
            return super().clear_to_send(frame, bytes_behind)
        if self.arbiter is not None:
            self.arbiter.charge(frame.size)
        curve = self._queues[frame.lane].marking if bytes_behind else None
        if curve is not None and bytes_behind > curve.kmin:
            self._consider_marking(curve, frame, bytes_behind)
        return True

    def discard_first(self, index: i64, cause: str) -> bool:
        frame = self.lane(index).first
        is_discarded = super().discard_first(index, cause)
        if frame is not None:
            self._free(frame)
        return is_discarded

    def _free(self, frame: Frame) -> None:
        ingress = frame.port
        if not isinstance(ingress, ConfiguredPort):
            return
        memory = ingress._memory
        if memory is None:
            return
        memory.free += frame.size
        if self._memory is not None:
            self._queues[frame.lane].quota.add(-frame.size)
        group = ingress._group_of_class[ingress._class_of(frame.packet)]
        group.release(frame.size)
        ingress._signal(group)
