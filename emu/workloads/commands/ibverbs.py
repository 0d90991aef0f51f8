"""libibverbs for one process. Each method answers the library's call of the same name.

Its arguments are the C function's, as numbers. An object's address in the program is its handle.
"""

import errno
import os
import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

from emu.fabric.addresses import MAPPED_IPV4
from emu.workloads.commands import abi
from emu.workloads.commands.abi import Mask, Refusal, State
from emu.workloads.commands.adapter import Adapter, check_port
from emu.workloads.commands.dma import Dma
from emu.workloads.commands.linux import signed
from emu.workloads.commands.queue_pair import Qp
from emu.workloads.commands.queues import (
    Ah,
    Channel,
    Context,
    Cq,
    Mr,
    Pd,
    Posted,
    Resource,
    Srq,
    posted_in,
)
from emu.workloads.commands.scheduler import Scheduler
from emu.workloads.commands.tasks import EventPipe, Process, Routine, Thread, Wait
from protocols.clock import MICROSECOND

# Ending a queue pair or a region takes a real NIC about this long, in which last messages get away.
TEARDOWN_TIME = 100 * MICROSECOND

_GID_ENTRY = struct.Struct("16s4I")
_ROCE_V2, _INTERFACE = 2, 2
_SRQ_MAX_WR, _SRQ_LIMIT = 1, 2

_Kind = TypeVar("_Kind", bound=Resource)


class IbVerbs:
    def __init__(
        self, process: Process, adapters: Sequence[Adapter], dma: Dma, scheduler: Scheduler
    ) -> None:
        self._process, self._memory, self._dma = process, process.memory, dma
        self._adapters = adapters
        self._scheduler = scheduler
        self._objects: dict[int, Resource] = {}

    def close(self) -> None:
        while self._objects:
            self._objects.popitem()[1].destroy()

    def _find(self, kind: type[_Kind], handle: int) -> _Kind:
        found = self._objects.get(handle)
        if not isinstance(found, kind):
            raise Refusal(f"{handle:#x} is no {kind.__name__.upper()} of this process")
        return found

    def _add(self, handle: int, resource: _Kind) -> _Kind:
        self._objects[handle] = resource
        return resource

    def _destroy(self, kind: type[Resource], handle: int) -> int:
        if self._find(kind, handle).users:
            raise Refusal("it is still in use", errno.EBUSY)
        self._objects.pop(handle).destroy()
        return 0

    def _give(self, thread: Thread, events: EventPipe, call: str) -> int:
        self._process.event_calls[os.fstat(events.reader).st_ino] = call
        return thread.give(events.reader)

    def _adapter(self, context: int, port: int = 1) -> Adapter:
        check_port(port & 0xFF)
        return self._find(Context, context).adapter

    # Devices.

    def ibv_get_device_list(self, thread: Thread) -> int:
        return len(self._adapters)

    def ibv_get_device_guid(self, thread: Thread, index: int, guid: int) -> int:
        self._memory.write(guid, self._adapter_at(index).guid)
        return 0

    def _adapter_at(self, index: int) -> Adapter:
        if index >= len(self._adapters):
            raise Refusal("the device is not from ibv_get_device_list", errno.ENODEV)
        return self._adapters[index]

    def ibv_open_device(self, thread: Thread, handle: int, index: int) -> int:
        context = Context(self._adapter_at(index), self._process, self._dma, self._scheduler)
        return self._give(thread, self._add(handle, context).events, "ibv_get_async_event")

    def ibv_close_device(self, thread: Thread, context: int) -> int:
        return self._destroy(Context, context)

    def ibv_query_device(self, thread: Thread, context: int, out: int) -> int:
        self._memory.write(out, bytes(self._adapter(context).device_attributes()))
        return 0

    def ibv_query_port(self, thread: Thread, context: int, port: int, out: int, size: int) -> int:
        attributes = bytes(self._adapter(context, port).port_attributes())
        self._memory.write(out, attributes.ljust(size, b"\0")[:size])
        return 0

    def _gid_entry(self, context: int, port: int, index: int) -> bytes:
        adapter, index = self._adapter(context, port), index & 0xFFFFFFFF
        if index > adapter.last_gid:
            raise Refusal(f"the GID index is {signed(index)}, and the last is {adapter.last_gid}")
        kind = (0, 0) if adapter.infiniband else (_ROCE_V2, _INTERFACE)
        return _GID_ENTRY.pack(adapter.gids[index], index, 1, *kind)

    def ibv_query_gid(self, thread: Thread, context: int, port: int, index: int, out: int) -> int:
        self._memory.write(out, self._gid_entry(context, port, index)[:16])
        return 0

    def _ibv_query_gid_ex(
        self, thread: Thread, context: int, port: int, index: int, out: int
    ) -> int:
        self._memory.write(out, self._gid_entry(context, port, index))
        return 0

    def _ibv_query_gid_table(self, thread: Thread, context: int, out: int, most: int) -> int:
        indices = range(len(self._adapter(context).gids))
        if most < len(indices):
            raise Refusal(f"the table has {len(indices)} entries")
        self._memory.write(out, b"".join(self._gid_entry(context, 1, each) for each in indices))
        return len(indices)

    def ibv_query_gid_type(
        self, thread: Thread, context: int, port: int, index: int, out: int
    ) -> int:
        self._gid_entry(context, port, index)
        self._memory.pack("I", out, not self._adapter(context).infiniband)
        return 0

    def ibv_query_pkey(self, thread: Thread, context: int, port: int, index: int, out: int) -> int:
        pkeys = self._adapter(context, port).pkeys
        if not 0 <= signed(index) < len(pkeys):
            raise Refusal(f"the P_Key index is {signed(index)}, and the last is {len(pkeys) - 1}")
        self._memory.pack(">H", out, pkeys[signed(index)])
        return 0

    def ibv_get_pkey_index(self, thread: Thread, context: int, port: int, swapped: int) -> int:
        pkeys, pkey = self._adapter(context, port).pkeys, (swapped & 0xFFFF).to_bytes(2, "little")
        return pkeys.index(int.from_bytes(pkey)) if int.from_bytes(pkey) in pkeys else -errno.ENOENT

    # Memory.

    def ibv_alloc_pd(self, thread: Thread, handle: int, context: int) -> int:
        self._add(handle, Pd(self._find(Context, context)))
        return 0

    def ibv_dealloc_pd(self, thread: Thread, pd: int) -> int:
        return self._destroy(Pd, pd)

    def ibv_reg_mr(self, thread: Thread, handle: int, iova: int, access: int) -> int:
        _, pd, address, length = self._memory.unpack("4Q", handle)
        return self._add(handle, Mr(self._find(Pd, pd), address, length, iova, access)).region.rkey

    def ibv_dereg_mr(self, thread: Thread, handle: int) -> Routine:
        mr = self._find(Mr, handle)
        queues, key = mr.pd.queues, mr.region.rkey
        if any(each.sends_with(key) for each in queues):
            yield Wait("deregisters memory", self._scheduler.engine.now + TEARDOWN_TIME)
        for each in queues:
            each.revoke(key)
        return self._destroy(Mr, handle)

    # Completion queues.

    def ibv_create_comp_channel(self, thread: Thread, handle: int) -> int:
        return self._give(thread, self._add(handle, Channel()).events, "ibv_get_cq_event")

    def ibv_destroy_comp_channel(self, thread: Thread, channel: int) -> int:
        return self._destroy(Channel, channel)

    def ibv_create_cq(
        self, thread: Thread, handle: int, context: int, ring: int, size: int, channel: int
    ) -> int:
        events = self._find(Channel, channel) if channel else None
        self._add(handle, Cq(self._find(Context, context), handle, ring, size, events))
        return 0

    def ibv_resize_cq(self, thread: Thread, cq: int, ring: int, size: int) -> int:
        self._find(Cq, cq).resize(ring, size)
        return 0

    def ibv_req_notify_cq(self, thread: Thread, cq: int, solicited_only: int) -> int:
        self._find(Cq, cq).arm(bool(solicited_only))
        return 0

    def ibv_destroy_cq(self, thread: Thread, handle: int) -> int:
        """Returns how many events the program must have acknowledged."""
        cq = self._find(Cq, handle)
        self._destroy(Cq, handle)
        return cq.events

    # Shared receive queues.

    def ibv_create_srq(self, thread: Thread, handle: int, pd: int, attributes: int) -> int:
        size, most_sges = self._memory.unpack("II", attributes)
        srq = self._add(handle, Srq(self._find(Pd, pd), handle, size, most_sges))
        self._memory.pack("II", attributes, srq.receives.slots.size, srq.receives.most_sges)
        return 0

    def ibv_query_srq(self, thread: Thread, handle: int, out: int) -> int:
        srq = self._find(Srq, handle)
        self._memory.pack("III", out, srq.receives.slots.size, srq.receives.most_sges, srq.limit)
        return 0

    def ibv_modify_srq(self, thread: Thread, handle: int, attributes: int, mask: int) -> int:
        srq, limit = self._find(Srq, handle), self._memory.unpack("III", attributes)[2]
        if mask & _SRQ_MAX_WR:
            raise abi.Unsupported("resizing a shared receive queue")
        if mask & _SRQ_LIMIT:
            if limit > srq.receives.slots.size:
                raise Refusal("srq_limit is above max_wr")
            srq.limit = limit
        return 0

    def ibv_destroy_srq(self, thread: Thread, srq: int) -> int:
        return self._destroy(Srq, srq)

    # Queue pairs.

    def ibv_create_qp(self, thread: Thread, handle: int, pd: int, address: int) -> int:
        init = abi.read(abi.QpInitAttr, self._memory, address)
        abi.check_service(init.qp_type)
        cqs = self._find(Cq, init.send_cq), self._find(Cq, init.recv_cq)
        srq = self._find(Srq, init.srq) if init.srq else None
        qp = self._add(handle, Qp(self._find(Pd, pd), handle, init, cqs, srq, self._ah))
        self._memory.write(address + abi.QpInitAttr.cap.offset, bytes(init.cap))
        return qp.number

    def ibv_modify_qp(self, thread: Thread, handle: int, address: int, mask: int) -> Routine:
        attributes = abi.read(abi.QpAttr, self._memory, address)
        if mask & Mask.STATE and attributes.qp_state in (State.RESET, State.ERR):
            yield from self._tear_down(handle)
        if mask >= 2 * Mask.DEST_QPN:
            raise abi.Unsupported("a queue pair's rate limit")
        self._find(Qp, handle).modify(attributes, Mask(mask))
        return 0

    def ibv_query_qp(self, thread: Thread, handle: int, attributes: int, init: int) -> int:
        qp = self._find(Qp, handle)
        self._memory.write(attributes, bytes(qp.query()))
        self._memory.write(init, bytes(qp.init))
        return 0

    def ibv_destroy_qp(self, thread: Thread, qp: int) -> Routine:
        yield from self._tear_down(qp)
        return self._destroy(Qp, qp)

    def _tear_down(self, qp: int) -> Routine:
        if self._find(Qp, qp).state in (State.RTR, State.RTS):
            yield Wait("ends a queue pair", self._scheduler.engine.now + TEARDOWN_TIME)
        return 0

    def ibv_create_ah(self, thread: Thread, handle: int, pd: int, address: int) -> int:
        domain, attributes = self._find(Pd, pd), abi.read(abi.AhAttr, self._memory, address)
        route = domain.context.adapter.route(attributes, self._process.command)
        self._add(handle, Ah(domain, *route))
        return 0

    def ibv_init_ah_from_wc(
        self, thread: Thread, context: int, port: int, wc: int, grh: int, out: int
    ) -> int:
        adapter = self._adapter(context, port)
        flags, _, lid, level = self._memory.unpack("36xIHHB", wc)
        attributes = abi.AhAttr(dlid=lid, sl=level if adapter.infiniband else 0, port_num=1)
        if flags & abi.WITH_GRH:
            header = self._memory.read(grh, abi.GRH_BYTES)
            source, target, tos = header[8:24], header[24:], int.from_bytes(header[:2]) >> 4
            if header[0] >> 4 != 6:
                source, target, tos = (
                    MAPPED_IPV4 + header[32:36],
                    MAPPED_IPV4 + header[36:],
                    header[21],
                )
            if target not in adapter.gids:
                raise Refusal("the GRH is not addressed to this port")
            attributes.dgid[:], attributes.sgid_index = source, adapter.gids.index(target) + 1
            attributes.is_global, attributes.hop_limit, attributes.traffic_class = (
                1,
                255,
                tos & 0xFF,
            )
        self._memory.write(out, bytes(attributes))
        return 0

    def ibv_destroy_ah(self, thread: Thread, ah: int) -> int:
        return self._destroy(Ah, ah)

    # Posting.

    def _post_each(
        self, thread: Thread, post: Callable[[Posted], None], batch: int, length: int, accepted: int
    ) -> int:
        for count, posted in enumerate(posted_in(self._memory.read(batch, length))):
            try:
                post(posted)
            except OSError:
                self._memory.pack("I", accepted, count)
                raise
        thread.note_work()
        self._process.command.refusal = None  # it has got over that
        return 0

    def _ah(self, handle: int) -> Ah:
        return self._find(Ah, handle)

    def ibv_post_send(self, thread: Thread, handle: int, batch: int, length: int, out: int) -> int:
        qp = self._find(Qp, handle)
        return self._post_each(thread, lambda each: qp.post_sends([each]), batch, length, out)

    def ibv_wr_complete(self, thread: Thread, qp: int, batch: int, length: int) -> int:
        self._find(Qp, qp).post_sends(posted_in(self._memory.read(batch, length)))
        thread.note_work()
        return 0

    def ibv_post_recv(self, thread: Thread, qp: int, batch: int, length: int, out: int) -> int:
        return self._post_each(thread, self._find(Qp, qp).post_receive, batch, length, out)

    def ibv_post_srq_recv(self, thread: Thread, srq: int, batch: int, length: int, out: int) -> int:
        return self._post_each(thread, self._find(Srq, srq).post, batch, length, out)
