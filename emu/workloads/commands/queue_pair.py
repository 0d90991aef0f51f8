"""A program's queue pair: what ibv_modify_qp and the posting calls allow, and its completions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from emu.nic.verbs import CompletionQueue, VerbsQp
from emu.workloads.commands import abi
from emu.workloads.commands.abi import RC, UC, UD, Event, Mask, Refusal, State, Unsupported
from emu.workloads.commands.adapter import check_port
from emu.workloads.commands.dma import Buffers, Mapped
from emu.workloads.commands.queues import (
    Ah,
    Cq,
    Pd,
    Posted,
    Receives,
    Resource,
    Slots,
    Srq,
    posted_in,
    remote_access,
    rounded_up,
)
from protocols.clock import NEVER
from protocols.transport import work
from protocols.transport.infiniband import states
from protocols.transport.infiniband.context import timeout_of
from protocols.transport.work import Datagram, WorkRequest
from protocols.wire import opcodes
from protocols.wire.ethernet.frame import PROTOCOL_UDP, ip_header
from protocols.wire.infiniband.mad import mtu_code, mtu_of
from protocols.wire.packet import INFINIBAND, ROCE_IPV4

_NONE = Mask(0)
_PATHS = Mask.ALT_PATH | Mask.PATH_MIG_STATE
_AT_INIT = Mask.PKEY_INDEX | Mask.PORT
_AT_RTR = Mask.AV | Mask.PATH_MTU | Mask.DEST_QPN | Mask.RQ_PSN
_RETRIES = Mask.TIMEOUT | Mask.RETRY_CNT | Mask.RNR_RETRY | Mask.MAX_QP_RD_ATOMIC
_KEYS = {RC: Mask.ACCESS_FLAGS, UC: Mask.ACCESS_FLAGS, UD: Mask.QKEY}
_AT_RTS = {RC: _KEYS[RC] | _PATHS | Mask.MIN_RNR_TIMER, UC: _KEYS[UC] | _PATHS, UD: _KEYS[UD]}
_FIELDS = {
    Mask.ACCESS_FLAGS: "qp_access_flags",
    Mask.PORT: "port_num",
    Mask.AV: "ah_attr",
    Mask.MAX_QP_RD_ATOMIC: "max_rd_atomic",
    Mask.DEST_QPN: "dest_qp_num",
}
_OPERATIONS = {RC: range(7), UC: range(4), UD: range(2, 4)}
_RESPONDER_EVENTS = {
    opcodes.SYNDROME_INVALID_REQUEST: Event.QP_REQ_ERR,
    opcodes.SYNDROME_ACCESS_ERROR: Event.QP_ACCESS_ERR,
}
_TAKES_SENDS = (State.RTS, State.ERR)
_LEAST_INLINE_BYTES = 60  # hardware has some room whether or not it is asked for
_ENDLESS = NEVER // 2


def masks_of(service: int, old: State, new: State) -> tuple[Mask, Mask]:
    """The attributes that a move needs, and the others that it may have (IBTA 11.2.5.2)."""
    match old, new:
        case _, State.RESET | State.ERR:
            return _NONE, _NONE
        case State.RESET, State.INIT:
            return _AT_INIT | _KEYS[service], _NONE
        case State.INIT, State.INIT:
            return _NONE, _AT_INIT | _KEYS[service]
        case State.INIT, State.RTR:
            reads = Mask.MAX_DEST_RD_ATOMIC | Mask.MIN_RNR_TIMER
            needed = {RC: _AT_RTR | reads, UC: _AT_RTR, UD: _NONE}[service]
            return needed, Mask.PKEY_INDEX | _KEYS[service] | Mask.ALT_PATH
        case State.RTR, State.RTS:
            return Mask.SQ_PSN | (_RETRIES if service == RC else _NONE), _AT_RTS[service]
        case State.RTS, State.RTS:
            return _NONE, _AT_RTS[service]
        case State.RTS, State.SQD:
            raise Unsupported("the state SQD")
    raise Refusal(f"a queue pair cannot move from {old.name} to {new.name}")


def _names(mask: Mask) -> str:
    return " and ".join(f"IBV_QP_{each.name}" for each in mask)


class Qp(Resource):
    def __init__(
        self,
        pd: Pd,
        handle: int,
        init: abi.QpInitAttr,
        cqs: tuple[Cq, Cq],
        srq: Srq | None,
        find_ah: Callable[[int], Ah],
    ) -> None:
        cap, self.service = init.cap, int(init.qp_type)
        if srq:
            cap.max_recv_wr = cap.max_recv_sge = 0
        limits = {"wr": abi.MOST_REQUESTS, "sge": abi.MOST_SGES, "data": abi.MOST_INLINE_BYTES}
        for name, *_ in abi.QpCap._fields_:
            if getattr(cap, name) > (limit := limits[name.rpartition("_")[2]]):
                raise Refusal(f"{name} is {getattr(cap, name)}, and the most is {limit}")
        cap.max_send_wr, cap.max_recv_wr = rounded_up(cap.max_send_wr), rounded_up(cap.max_recv_wr)
        cap.max_send_sge, cap.max_recv_sge = max(cap.max_send_sge, 1), max(cap.max_recv_sge, 1)
        cap.max_inline_data = max(cap.max_inline_data, _LEAST_INLINE_BYTES)
        super().__init__(pd, *cqs, srq)
        self.init = init
        self._pd, self.handle, self._srq, self._find_ah = pd, handle, srq, find_ah
        self._send_cq, self._receive_cq = cqs
        self._context, self._adapter = pd.context, pd.context.adapter
        self._command = pd.context.process.command
        self._domain = pd.domain.view()
        self._completions = CompletionQueue(self._on_completion)
        service, priority = abi.SERVICES[self.service], self._command.priority
        self._qp = VerbsQp(self._adapter.device, self._domain, self._completions, service, priority)
        self.number = self._qp.number
        self._is_destroyed = False
        self._begin()
        pd.queues[self] = None
        for cq in set(cqs):
            cq.on_overrun.append(self._on_overrun)

    def _begin(self) -> None:
        cap, srq = self.init.cap, self._srq
        self._state = State.RESET
        self._command.sending.discard(self)
        self._attributes = abi.QpAttr(cap=cap)
        self._send_slots = Slots(cap.max_send_wr)
        self._sends: dict[WorkRequest, tuple[Posted, Buffers]] = {}
        self._held: list[WorkRequest] = []  # from one that cannot be sent, until its turn comes
        self._revoked = set[WorkRequest]()  # their memory was deregistered after they were posted
        self._faulted: WorkRequest | None = None  # the one of those that ended the queue pair
        self._receives = (
            srq.receives if srq else Receives(self._pd, cap.max_recv_wr, cap.max_recv_sge)
        )
        self._has_received = False
        self._qp.watch(srq.queue if srq else None, self._on_error)

    def destroy(self) -> None:
        super().destroy()
        self._is_destroyed = True
        del self._pd.queues[self]
        self._command.sending.discard(self)
        self._qp.modify_to_error()
        self._context.withdraw(self.handle)
        for cq in {self._send_cq, self._receive_cq}:
            cq.on_overrun.remove(self._on_overrun)

    # States and attributes.

    @property
    def state(self) -> State:
        return State.ERR if self._qp.state == states.ERROR else self._state

    def query(self) -> abi.QpAttr:
        self._attributes.qp_state = self._attributes.cur_qp_state = self.state
        return self._attributes

    def modify(self, given: abi.QpAttr, mask: Mask) -> None:
        old = self.state
        if mask & Mask.STATE and given.qp_state > State.ERR:
            raise Refusal(f"{given.qp_state} is no state")
        new = State(given.qp_state) if mask & Mask.STATE else old
        needed, optional = masks_of(self.service, old, new)
        if missing := needed & ~mask:
            raise Refusal(f"the move to {new.name} needs {_names(missing)}")
        if extra := mask & ~(needed | optional | Mask.STATE | Mask.CUR_STATE):
            raise Refusal(f"the move from {old.name} to {new.name} does not take {_names(extra)}")
        if mask & _PATHS:
            raise Unsupported("an alternate path")
        attributes = abi.QpAttr.from_buffer_copy(self._attributes)
        for each in mask & ~(Mask.STATE | Mask.CUR_STATE):
            name = _FIELDS.get(each, str(each.name).lower())
            setattr(attributes, name, getattr(given, name))
        if new not in (State.RESET, State.ERR):
            self._check(attributes, new)
        if new != old:
            self._enter(new, attributes)
        if new != State.RESET:
            self._state, self._attributes = new, attributes
        self._domain.allowed = remote_access(attributes.qp_access_flags)
        depth = attributes.max_dest_rd_atomic
        if new in (State.RTR, State.RTS):
            self._adapter.read_depths[self._adapter.nic.address, self.number] = depth
        self._qp.modify_receiver(attributes.qkey, attributes.min_rnr_timer, depth)

    def _check(self, attributes: abi.QpAttr, state: State) -> None:
        check_port(attributes.port_num)
        tables = self._adapter.tables
        limits = {"timeout": 31, "min_rnr_timer": 31, "retry_cnt": 7, "rnr_retry": 7}
        limits |= dict.fromkeys(("max_rd_atomic", "max_dest_rd_atomic"), tables.nic.max_reads)
        limits["pkey_index"] = len(self._adapter.pkeys) - 1
        for name, limit in limits.items():
            if getattr(attributes, name) > limit:
                raise Refusal(f"{name} is {getattr(attributes, name)}, and the most is {limit}")
        needs_mtu = self.service != UD and state >= State.RTR
        if needs_mtu and not 1 <= attributes.path_mtu <= mtu_code(tables.fabric.mtu):
            raise Refusal(f"path_mtu must be from 256 to the port's {tables.fabric.mtu} bytes")

    def _enter(self, state: State, attributes: abi.QpAttr) -> None:
        if state == State.ERR:
            self._qp.modify_to_error()
        elif state == State.RESET:
            self._qp.modify_to_reset()
            self._begin()
        elif state == State.RTR:
            self._start_receiving(attributes)
        elif state == State.RTS:
            timeout = timeout_of(attributes.timeout) if attributes.timeout else _ENDLESS
            is_usual = timeout == self._adapter.device.provider.ack_timeout
            self._qp.modify_sender(
                send_psn=attributes.sq_psn & opcodes.PSN_MASK,
                ack_timeout=None if is_usual and self._command.takes_timeout_from_cm else timeout,
                retry_count=attributes.retry_cnt,
                rnr_retry=attributes.rnr_retry,
                max_reads=max(attributes.max_rd_atomic, 1),
            )
            if attributes.timeout:
                patience = (attributes.retry_cnt + 1) * timeout
                self._command.patience = max(self._command.patience, patience)

    def _start_receiving(self, attributes: abi.QpAttr) -> None:
        adapter = self._adapter
        pkey = adapter.pkeys[attributes.pkey_index]
        if self.service == UD:
            self._qp.modify_to_rts(None, pkey=pkey)
            return
        peer, fields = adapter.route(attributes.ah_attr, self._command)
        self._qp.modify_to_rts(
            peer,
            remote_qp=attributes.dest_qp_num & opcodes.PSN_MASK,
            receive_psn=attributes.rq_psn & opcodes.PSN_MASK,
            mtu=mtu_of(attributes.path_mtu),
            pkey=pkey,
            **fields,
        )

    def _on_error(self, syndrome: int) -> None:
        """The events follow the flushed completions over PCIe."""
        events = [_RESPONDER_EVENTS[syndrome]] if syndrome in _RESPONDER_EVENTS else []
        if events:
            kind = "access" if events[0] == Event.QP_ACCESS_ERR else "invalid request"
            self._command.work_error = (
                self._command.work_error or f"its peer got a remote {kind} error"
            )
        if self._srq:
            events.append(Event.QP_LAST_WQE_REACHED)
        nic = self._adapter.nic
        for event in events:
            due = nic.host.write_done_at(nic.engine.now, 0) + 1
            nic.engine.call_at(due, partial(self._report, event))

    def _on_overrun(self) -> None:
        self._report(Event.QP_FATAL)
        self._qp.modify_to_error()

    def _report(self, event: Event) -> None:
        if not self._is_destroyed:
            self._context.report(self.handle, event)

    # Posting.

    def post_receive(self, posted: Posted) -> None:
        if self._srq or self.state == State.RESET:
            raise Refusal("it has a shared receive queue" if self._srq else "it is in RESET")
        request = self._receives.admit(posted)
        if self.service == UD:
            request.length -= abi.GRH_BYTES
        self._qp.post(request)

    def post_sends(self, batch: Sequence[Posted]) -> None:
        """All of them, or none."""
        if self.state not in _TAKES_SENDS:
            raise Refusal(f"the queue pair is in {self.state.name}, not RTS")
        self._send_slots.check_room(len(batch))
        made = [self._request_for(posted) for posted in batch]
        self._send_slots.taken += len(batch)
        self._context.process.doorbell.queue = self
        self._command.sending.add(self)
        self._command.last_send = self._adapter.nic.engine.now
        for posted, (request, buffer) in zip(batch, made, strict=True):
            self._sends[request] = posted, buffer
            if request.error or self._held:
                self._held.append(request)
            else:
                self._qp.post(request)
        if any(request.awaits_response() for request, _ in made):
            self._check_read_depth()
        self._fail_if_due()

    def room_once_polled(self) -> int:
        """For sends that cannot be refused. One of UD can, for its address handle."""
        is_open = self.state == State.RTS and self.service != UD
        return self._send_slots.room_once_polled(len(self._sends)) if is_open else 0

    def post_accepted(self, batch: bytes) -> None:
        """What the library has accepted by itself. The process may have been killed since."""
        if not self._is_destroyed:
            self.post_sends(posted_in(batch))
            self._command.refusal = None

    def _check_read_depth(self) -> None:
        """The peer refuses the excess only if it still holds the others, so a run may be lucky."""
        own, peer = self._attributes, self._qp.peer
        depth = peer and self._adapter.read_depths.get((peer.link, own.dest_qp_num))
        if depth is None or depth >= max(own.max_rd_atomic, 1):
            return
        hazard = (
            "had more READs and atomics outstanding than its peer's max_dest_rd_atomic, "
            f"{depth}; one that finds the peer full gets a remote invalid request"
        )
        hazards = self._command.hazards
        if hazard not in hazards and sum(each.awaits_response() for each in self._sends) > depth:
            hazards[hazard] = None

    def _request_for(self, posted: Posted) -> tuple[WorkRequest, Buffers]:
        cap = self.init.cap
        if posted.opcode >= len(abi.OPCODES):
            raise Unsupported(f"a work request with opcode {posted.opcode}")
        if posted.opcode not in _OPERATIONS[self.service]:
            raise Refusal(f"{self._qp.service.upper()} has no opcode {posted.opcode}")
        if posted.sges > cap.max_send_sge:
            raise Refusal(f"it has {posted.sges} SGEs, and max_send_sge is {cap.max_send_sge}")
        operation, has_immediate, _ = abi.OPCODES[posted.opcode]
        is_inline = posted.flags & abi.INLINE
        if is_inline and len(posted.data) > cap.max_inline_data:
            raise Refusal(f"it has more inline data than max_inline_data, {cap.max_inline_data}")
        sges = b"" if is_inline else posted.data
        segments, length = self._pd.segments(sges, to_write=operation >= work.READ)
        length = len(posted.data) if is_inline else length
        request = WorkRequest(operation, length, posted.remote_addr, posted.rkey)
        buffer = Buffers(self._context.dma, segments or [])
        if operation <= work.READ:
            request.data = bytearray(posted.data) if is_inline else Mapped(buffer)
        elif operation == work.FETCH_ADD:
            request.swap_or_add = posted.compare_add
        else:
            request.compare, request.swap_or_add = posted.compare_add, posted.swap
        if has_immediate:
            request.immediate = int.from_bytes(posted.imm_data.to_bytes(4, "little"))
        if posted.flags & abi.FENCE:
            request.flags |= work.FENCED
        if posted.flags & abi.SOLICITED and (has_immediate or operation == work.SEND):
            request.flags |= work.SOLICITED
        longest = work.MAX_MESSAGE_BYTES
        if self.service == UD:
            longest = self._adapter.tables.fabric.mtu
            request.datagram = self._datagram(posted, self._find_ah(posted.ah))
        if segments is None:
            request.error = work.LOCAL_PROTECTION_ERROR
        elif length > longest or (operation > work.READ and length != work.ATOMIC_BYTES):
            request.error = work.LOCAL_LENGTH_ERROR
        return request, buffer

    def _datagram(self, posted: Posted, ah: Ah) -> Datagram:
        qkey = self._attributes.qkey if posted.remote_qkey >> 31 else posted.remote_qkey
        number = posted.remote_qpn & opcodes.PSN_MASK
        return self._qp.address_handle(ah.peer, number, qkey=qkey, **ah.fields)

    def sends_with(self, key: int) -> list[WorkRequest]:
        return [request for request, (posted, _) in self._sends.items() if posted.uses(key)]

    def revoke(self, key: int) -> None:
        if not self._srq:
            self._receives.revoke(key)
        self._revoked.update(self.sends_with(key))
        self._fail_if_due()

    def _fail_if_due(self) -> None:
        """A bad request fails when the NIC comes to it, after those before it."""
        if self._revoked and self.state != State.ERR:
            oldest = next(iter(self._sends), None)
            if oldest in self._revoked:
                self._faulted = oldest
                self._qp.modify_to_error()
        if not self._held or len(self._held) < len(self._sends):
            return
        (bad, *later), self._held = self._held, []
        if self.state == State.ERR:
            bad.error = work.FLUSHED
        self._qp.modify_to_error()
        self._complete_send(bad)
        for request in later:
            self._qp.post(request)

    # Completions.

    def _on_completion(self) -> None:
        completion = self._completions.poll()
        assert completion is not None
        request = completion.request
        if request in self._receives.posted:
            self._complete_receive(request)
        elif request in self._sends and not self._is_destroyed:
            self._complete_send(request)
            self._fail_if_due()

    def _complete_send(self, request: WorkRequest) -> None:
        posted, buffer = self._sends.pop(request)
        if not self._sends:
            self._command.sending.discard(self)
        if request is self._faulted:
            request.error = work.LOCAL_PROTECTION_ERROR
        if request.operation > work.READ and not request.error:
            buffer.write(0, request.original.to_bytes(work.ATOMIC_BYTES, "little"))
        is_signalled = request.error or posted.flags & abi.SIGNALED or self.init.sq_sig_all
        self._send_slots.complete(self._send_cq if is_signalled else None)
        if is_signalled:
            self._add(self._send_cq, request, posted.wr_id, abi.OPCODES[posted.opcode][2])

    def _complete_receive(self, request: WorkRequest) -> None:
        posted, buffer = self._receives.posted.pop(request)
        if self._is_destroyed:
            self._receives.slots.taken -= 1
            return
        self._receives.slots.complete(self._receive_cq)
        if self._srq:
            self._srq.check_limit()
        if not self._has_received and self.state == State.RTR and self.service != UD:
            self._report(Event.COMM_EST)
        self._has_received = True
        fields: dict[str, Any] = {}
        if request.immediate != work.NO_IMMEDIATE:
            fields = {"flags": abi.WITH_IMMEDIATE, "immediate": int(request.immediate).to_bytes(4)}
        if (source := request.datagram) is not None and request.data is not None:
            buffer.write(abi.GRH_BYTES, bytes(request.data))
            fields["source"] = source
            if source.path.framing != INFINIBAND:
                buffer.write(0, _network_header(source, request.length))
                fields["flags"] = fields.get("flags", 0) | abi.WITH_GRH
            request.length += abi.GRH_BYTES
        opcode = abi.RECEIVED_WRITE if request.flags & work.WRITTEN else abi.RECEIVED
        self._add(self._receive_cq, request, posted.wr_id, opcode, **fields)

    def _add(
        self,
        cq: Cq,
        request: WorkRequest,
        wr_id: int,
        opcode: int,
        flags: int = 0,
        immediate: bytes = b"",
        source: Datagram | None = None,
    ) -> None:
        error, scheduler = request.error, self._context.scheduler
        if error and error != work.FLUSHED:
            self._command.work_error = self._command.work_error or error
        sender, lid, level = self._attributes.dest_qp_num, self._attributes.ah_attr.dlid, 0
        if source is not None:
            sender = source.queue_pair
            if source.path.framing == INFINIBAND:
                lid, level = source.path.src, source.path.service_level
            else:  # mlx5 gives the kind of network header in its place, and UCX depends on that
                level = 2 if source.path.framing == ROCE_IPV4 else 1
        entry = abi.COMPLETION.pack(
            *(wr_id, abi.STATUSES[error], opcode, 0, 0 if error else request.length, immediate),
            *(self.number, sender, flags, self._attributes.pkey_index, lid, level),
            *(scheduler.nanoseconds(scheduler.engine.now), cq.tail + 1),
        )
        is_solicited = request.operation == work.RECEIVE and request.flags & work.SOLICITED
        cq.add(entry, bool(error or is_solicited))


def _network_header(source: Datagram, payload_length: int) -> bytes:
    """What RoCEv2 puts where the GRH would be: the IPv6 header, or 20 bytes and the IPv4 one."""
    path = source.path
    length = 8 + 12 + 8 + (payload_length + 3 & ~3) + 4  # UDP, BTH, DETH, payload, ICRC
    header = ip_header(path.src_ip + path.dst_ip, PROTOCOL_UDP, path.dscp << 2, length)
    return header.rjust(abi.GRH_BYTES, b"\0")
