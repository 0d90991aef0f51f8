"""/dev/infiniband/rdma_cm: the commands that librdmacm writes to it (<rdma/rdma_user_cm.h>).

librdmacm moves its own queue pairs, with the attributes that we work out from the CM's messages.
"""

import errno
import os
import socket
import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from ipaddress import ip_address
from itertools import count

from emu.fabric.addresses import gid_of, link_local_gid
from emu.management.station import StationAgent
from emu.nic.rdma_cm import CmSettings, Directory, RdmaCm
from emu.workloads.commands import abi
from emu.workloads.commands.abi import Mask, Refusal, Unsupported
from emu.workloads.commands.adapter import IP_GID, Adapter
from emu.workloads.commands.linux import RESTART
from emu.workloads.commands.queue_pair import masks_of
from emu.workloads.commands.scheduler import Scheduler
from emu.workloads.commands.system_calls import CONNECT_TIME, SystemCalls
from emu.workloads.commands.tasks import EventPipe, Process, Routine, Thread
from protocols.clock import MILLISECOND, NEVER
from protocols.transport.infiniband.cm import Address, Connection, State
from protocols.transport.infiniband.context import rnr_timer_code
from protocols.wire.infiniband import cm
from protocols.wire.infiniband.mad import mtu_code
from protocols.wire.packet import default_priority, dscp_of

_CREATE_ID, _GET_EVENT, _MIGRATE_ID, _BIND = 0, 12, 18, 20
_PARAMETERS = struct.Struct("II256s8B")
_PATH = struct.Struct(">16s16sHH4x4x4x")
_UDP_QKEY = 0x01234567
_FIRST_FREE_PORT = 40000
_TIME_WAIT = 2048 * MILLISECOND  # Linux's, for a packet lifetime of 18
_TOS, _REUSE_ADDRESS, _IPV6_ONLY, _ACK_TIMEOUT = range(4)
_LOOPBACKS = (socket.inet_aton("127.0.0.1"), bytes(15) + b"\1")
_TRANSPORTS = {abi.RC: 0, abi.UC: 1, abi.UD: cm.DATAGRAM}


class Event(IntEnum):
    ADDR_RESOLVED = 0
    ADDR_ERROR = 1
    ROUTE_RESOLVED = 2
    CONNECT_REQUEST = 4
    CONNECT_RESPONSE = 5
    UNREACHABLE = 7
    REJECTED = 8
    ESTABLISHED = 9
    DISCONNECTED = 10
    TIMEWAIT_EXIT = 15


_FAILURES = {
    Event.ADDR_ERROR: "no host answered for the address",
    Event.UNREACHABLE: "the peer was unreachable",
    Event.REJECTED: "the peer rejected the connection",
}


@dataclass(eq=False)
class Channel:
    process: Process
    pipe: EventPipe = field(default_factory=partial(EventPipe, "B"))
    # Each event's subject, the id that it counts against, and the rest of it.
    events: deque[tuple["Id", "Id", bytes]] = field(default_factory=deque)


@dataclass(eq=False)
class Id:
    number: int
    channel: Channel
    uid: int  # the program's own name for it
    space: int
    service: int
    ip: bytes = bytes(4)  # that it is bound to
    port: int = 0
    peer: Address | None = None
    peer_port: int = 0
    has_route: bool = False
    options: dict[int, int] = field(default_factory=dict)
    connection: Connection | None = None
    own_psn: int = 0
    last_state: State | None = None
    events_read: int = 0
    in_time_wait_until: int = 0


def _unpack_address(data: bytes) -> tuple[bytes, int]:
    family, port = struct.unpack_from("H", data)[0], int.from_bytes(data[2:4])
    if family not in (socket.AF_UNSPEC, socket.AF_INET, socket.AF_INET6):
        raise Unsupported("an address that is not IP")
    return data[8:24] if family == socket.AF_INET6 else data[4:8], port


def _pack_address(ip: bytes, port: int) -> bytes:
    family, start = (socket.AF_INET, 4) if len(ip) == 4 else (socket.AF_INET6, 8)
    return ((struct.pack("H", family) + port.to_bytes(2)).ljust(start, b"\0") + ip).ljust(28, b"\0")


class Ucma:
    """A host has one, on its first NIC."""

    def __init__(
        self,
        adapter: Adapter,
        settings: CmSettings,
        directory: Directory,
        scheduler: Scheduler,
        calls: SystemCalls,
        start_on: Callable[[str], object],
    ) -> None:
        """`start_on` gives another host its own, which answers even if no program listens."""
        self._start_on = start_on
        agent = adapter.nic.agent
        arp = agent if isinstance(agent, StationAgent) else None
        self.cm = RdmaCm(adapter.device, settings, directory, arp, self._take_requests)
        self._adapter, self._scheduler, self._calls = adapter, scheduler, calls
        self._ip = adapter.device.address.ip
        self._ids: dict[int, Id] = {}
        self._numbers = count()
        self._channels: dict[int, Channel] = {}  # by inode
        self._listeners: dict[int, Id] = {}  # by the CM's port
        self._free_ports = count()
        self._resolving_until = 0
        # Where each command has its id, and the layout of its other arguments.
        self._commands: dict[int, tuple[int, str, Callable[..., bytes | None]]] = {
            1: (8, "", self._destroy),
            2: (36, "8x28s", self._bind),
            3: (56, "28s28s4xI", self._resolve_address),
            4: (0, "", self._resolve_route),
            5: (8, "", self._query_route),
            6: (272, "272s", self._connect),
            7: (0, "", self._listen),
            8: (280, "Q272s", self._accept),
            9: (0, "4xBB2x256s", self._reject),
            10: (0, "", self._disconnect),
            11: (8, "12xI", self._qp_attributes),
            14: (8, "Q4xIII", self._set_option),
            15: (0, "", lambda subject: None),  # rdma_notify: the repeated REP does the same
            _MIGRATE_ID: (8, "", self._migrate),
        }

    def deadlines(self) -> list[int]:
        time_waits = (each.in_time_wait_until for each in self._ids.values())
        return [self.cm.deadline, self._resolving_until, *time_waits]

    def open(self, thread: Thread) -> int:
        channel = Channel(thread.process)
        inode = os.fstat(channel.pipe.reader).st_ino
        self._channels[inode], self._calls.devices[inode] = channel, partial(self._write, channel)
        thread.process.on_end.append(partial(self._close, inode))
        return thread.give(channel.pipe.reader)

    def _close(self, inode: int) -> None:
        channel = self._channels.pop(inode)
        for each in [each for each in self._ids.values() if each.channel is channel]:
            if each.number in self._ids:
                self._destroy(each)
        del self._calls.devices[inode]
        channel.pipe.close()

    def _write(
        self, channel: Channel, thread: Thread, descriptor: int, address: int, length: int
    ) -> Routine:
        memory, command = thread.process.memory, thread.process.command
        data = memory.read(address, min(length, 1024)).ljust(1024, b"\0")
        number, _, room, answer_at = struct.unpack_from("IHHQ", data)
        answer: bytes | None
        if number == _GET_EVENT:
            while not channel.events:
                until = NEVER if os.get_blocking(descriptor) else 0
                result = yield from self._calls.await_ready(
                    thread, "rdma_get_cm_event", [(descriptor, 1)], until
                )
                if result in (0, RESTART):
                    return result or -errno.EAGAIN
            answer = self._next_event(channel)
        elif number == _BIND:  # librdmacm asks whether there is AF_IB, and does without
            return -errno.EAFNOSUPPORT
        else:
            try:
                answer = self._execute(channel, number, data[8:])
            except OSError as error:
                command.note("RDMA CM", error)
                raise
            if number == _CREATE_ID:
                answer_at = struct.unpack_from("Q", data, 16)[0]
        if answer is not None:
            memory.write(answer_at, answer.ljust(room, b"\0")[:room])
        return length

    def _execute(self, channel: Channel, number: int, data: bytes) -> bytes | None:
        if number == _CREATE_ID:
            return self._create(channel, *struct.unpack_from("Q8xHB", data))
        if number not in self._commands:
            raise Unsupported("multicast" if number in (16, 17, 22) else f"CM command {number}")
        id_at, layout, handler = self._commands[number]
        if (subject := self._ids.get(struct.unpack_from("I", data, id_at)[0])) is None:
            raise Refusal("the id has been destroyed", errno.ENOENT)
        arguments = (channel,) if number == _MIGRATE_ID else struct.unpack_from(layout, data)
        return handler(subject, *arguments)

    # Events.

    def _report(
        self, subject: Id, event: Event, status: int = 0, more: bytes = b"", owner: Id | None = None
    ) -> None:
        owner = owner or subject
        if event in _FAILURES:
            is_unheard = (event, status) == (Event.REJECTED, cm.Reason.NO_LISTENER)
            cause = f"nothing listens on port {subject.peer_port}" if is_unheard else None
            owner.channel.process.command.refusal = f"RDMA CM: {cause or _FAILURES[event]}"
        elif event is Event.ESTABLISHED:
            owner.channel.process.command.refusal = None  # it has got over that
        owner.channel.events.append((subject, owner, struct.pack("Ii", event, status) + more))
        owner.channel.pipe.put(0)
        self._scheduler.look_again()

    def _next_event(self, channel: Channel) -> bytes:
        subject, owner, rest = channel.events.popleft()
        channel.pipe.take()
        owner.events_read += 1
        return struct.pack("QI", owner.uid, subject.number) + rest

    def _withdraw(self, owner: Id) -> list[tuple[Id, Id, bytes]]:
        events = owner.channel.events
        withdrawn = [each for each in events if each[1] is owner]
        for each in withdrawn:
            events.remove(each)
            owner.channel.pipe.take()
        return withdrawn

    # Ids and addresses.

    def _new_id(self, channel: Channel, uid: int, space: int, service: int) -> Id:
        made = Id(next(self._numbers), channel, uid, space, service)
        made.own_psn = self._adapter.device.provider.draw_psn()
        self._ids[made.number] = made
        return made

    def _create(self, channel: Channel, uid: int, space: int, service: int) -> bytes:
        service = {cm.TCP_SPACE: abi.RC, cm.UDP_SPACE: abi.UD}.get(space, service)
        abi.check_service(service)
        return struct.pack("I", self._new_id(channel, uid, space, service).number)

    def _destroy(self, subject: Id) -> bytes:
        del self._ids[subject.number]
        port = cm.port_in(subject.space, subject.port)
        if self._listeners.get(port) is subject:
            del self._listeners[port]
            self.cm.stop_listening(port)
        for requester, _, _ in self._withdraw(subject):
            if requester is not subject and requester.number in self._ids:
                self._destroy(requester)
        if (connection := subject.connection) is not None:
            self.cm.watch(connection, None)
            if connection.state in (State.REQUESTED, State.REPLIED):
                self.cm.reject(connection, cm.Rejection(cm.Reason.CONSUMER))
            else:
                self.cm.disconnect(connection)
        return struct.pack("I", subject.events_read)

    def _migrate(self, subject: Id, channel: Channel) -> bytes:
        events, subject.channel = self._withdraw(subject), channel
        for event in events:
            event[0].channel = subject.channel
            subject.channel.events.append(event)
            subject.channel.pipe.put(0)
        return struct.pack("I", subject.events_read)

    def _set_option(self, subject: Id, address: int, level: int, name: int, length: int) -> None:
        if level or name > _ACK_TIMEOUT:
            raise Unsupported(f"rdma_set_option {level}, {name}")
        value = subject.channel.process.memory.read(address, min(length, 4))
        subject.options[name] = int.from_bytes(value, "little")

    def _bind(self, subject: Id, address: bytes) -> None:
        ip, port = _unpack_address(address)
        if subject.port:
            raise Refusal("the id is bound already")
        if any(ip) and ip != self._ip and ip not in _LOOPBACKS:
            raise Refusal("the address is not this host's", errno.EADDRNOTAVAIL)
        others = [each for each in self._ids.values() if each.space == subject.space]
        holders = [each for each in others if each.port == port and not each.connection]
        is_shared = all(each.options.get(_REUSE_ADDRESS) for each in (subject, *holders))
        if port and holders and not is_shared:
            raise Refusal(f"port {port} is in use", errno.EADDRINUSE)
        taken = {each.port for each in others}
        while not port or (port in taken and not int.from_bytes(address[2:4])):
            port = _FIRST_FREE_PORT + next(self._free_ports) % 20000
        subject.ip, subject.port = ip, port

    def _resolve_address(self, subject: Id, source: bytes, target: bytes, timeout: int) -> None:
        ip, subject.peer_port = _unpack_address(target)
        if ip_address(ip).is_multicast:
            raise Unsupported("multicast")
        if not subject.port:
            self._bind(subject, source)
        ip = self._ip if ip in _LOOPBACKS or not any(ip) else ip
        self._solicit(subject, ip, CONNECT_TIME, self._scheduler.engine.now + timeout * MILLISECOND)

    def _solicit(self, subject: Id, ip: bytes, wait: int, until: int) -> None:
        engine = self._scheduler.engine

        def look() -> None:
            if subject.number not in self._ids:
                return
            if peer := self._adapter.device.address if ip == self._ip else self.cm.lookup(ip):
                subject.ip, subject.peer = self._ip, peer
                self._start_on(self.cm.directory.name_of(peer))
                self._report(subject, Event.ADDR_RESOLVED)
            elif engine.now < until:
                self._solicit(subject, ip, min(4 * wait, until - engine.now), until)
            else:
                self._report(subject, Event.ADDR_ERROR, -errno.ETIMEDOUT)

        if len(ip) == len(self._ip) and ip != self._ip:
            self.cm.solicit(ip)
        self._resolving_until = max(self._resolving_until, engine.now + wait)
        engine.call_at(engine.now + wait, look)

    def _resolve_route(self, subject: Id) -> None:
        if subject.peer is None:
            raise Refusal("rdma_resolve_route needs a resolved address")
        subject.has_route = True
        self._report(subject, Event.ROUTE_RESOLVED)

    def _address_vector(self, subject: Id) -> abi.AhAttr:
        adapter, peer = self._adapter, subject.peer
        assert peer is not None
        request = subject.connection.request if subject.connection else None
        level, traffic_class = self._class_of(subject)
        if request and request.transport != cm.DATAGRAM:
            level, traffic_class = request.service_level, request.traffic_class
        if adapter.infiniband:
            vector = abi.AhAttr(port_num=1, sl=level, dlid=peer.link)
            vector.dgid[:] = link_local_gid(self.cm.directory.nics[peer.ip])
        else:
            vector = abi.AhAttr(port_num=1, sl=level, is_global=1, sgid_index=IP_GID, hop_limit=64)
            vector.dgid[:], vector.traffic_class = gid_of(peer.ip), traffic_class
        return vector

    def _class_of(self, subject: Id) -> tuple[int, int]:
        """Its service level and traffic class."""
        command = subject.channel.process.command
        if self._adapter.infiniband:
            return command.priority, 0
        dscp = subject.options.get(_TOS, 0) >> 2 or dscp_of(command.priority, command.dscp)
        return default_priority(dscp), dscp << 2

    def _query_route(self, subject: Id) -> bytes:
        adapter = self._adapter
        vector = self._address_vector(subject) if subject.peer else abi.AhAttr()
        own_lid = adapter.nic.address if adapter.infiniband else 0
        path = _PATH.pack(bytes(vector.dgid), adapter.gids[-1], vector.dlid, own_lid)
        path += struct.pack("I", mtu_code(self.cm.settings.mtu))
        path += struct.pack(
            ">H4B6x", adapter.pkeys[0], vector.hop_limit, vector.traffic_class, 1, vector.sl
        )
        has_device = subject.ip == self._ip
        target = _pack_address(subject.peer.ip, subject.peer_port) if subject.peer else b""
        return struct.pack(
            "8s128s28s28sIB3xI",
            *(adapter.guid if has_device else b"", path),
            *(_pack_address(subject.ip, subject.port), target, subject.has_route, has_device, 0),
        )

    # Connections.

    def _listen(self, subject: Id) -> None:
        if not subject.port:
            self._bind(subject, bytes(28))
        port = cm.port_in(subject.space, subject.port)
        if self._listeners.setdefault(port, subject) is not subject:
            raise Refusal(f"port {subject.port} is in use", errno.EADDRINUSE)
        self.cm.listen(subject.port, subject.space)

    def _take_requests(self) -> None:
        for port, listener in list(self._listeners.items()):
            is_datagram = listener.service == abi.UD
            while connection := self.cm.take_request(port, is_datagram):
                made = self._new_id(listener.channel, 0, listener.space, listener.service)
                made.ip, made.port, made.options = self._ip, listener.port, dict(listener.options)
                made.peer, made.peer_port = connection.peer, connection.request.source.port
                made.has_route = True
                self._watch(made, connection)
                self._report(made, Event.CONNECT_REQUEST, 0, self._parameters(made), listener)

    def _watch(self, subject: Id, connection: Connection) -> None:
        subject.connection, subject.last_state = connection, connection.state
        self.cm.watch(connection, partial(self._on_change, subject, connection))

    def _parameters(self, subject: Id) -> bytes:
        """What the peer offered, as this side would set it."""
        assert subject.connection is not None and subject.connection.peer_offer is not None
        offer, request = subject.connection.peer_offer, subject.connection.request
        if subject.service == abi.UD:
            vector = bytes(self._address_vector(subject))
            return struct.pack(
                "II32s256sB", offer.queue_pair, offer.qkey, vector, offer.data, len(offer.data)
            )
        return _PARAMETERS.pack(
            *(offer.queue_pair, 0, offer.data, len(offer.data), 0, offer.own_reads),
            *(offer.max_reads, 0, request.retry_count, offer.rnr_retry, 0),
        )

    def _offer(self, subject: Id, parameters: bytes, room: int) -> tuple[cm.Offer, int]:
        """With it, the retry count."""
        number, qkey, data, length, _, served, own, _, retries, rnr, _ = _PARAMETERS.unpack(
            parameters
        )
        if length > room:
            raise Refusal(f"{length} bytes of private data do not fit in the message's {room}")
        offer = cm.Offer(
            queue_pair=number & 0xFFFFFF,
            psn=subject.own_psn,
            max_reads=served,
            own_reads=own,
            rnr_retry=min(rnr, 7),
            guid=int.from_bytes(self._adapter.guid),
            data=data[:length],
            qkey=qkey or _UDP_QKEY,
        )
        return offer, min(retries, 7)

    def _connect(self, subject: Id, parameters: bytes) -> None:
        if subject.peer is None or not subject.has_route or subject.connection:
            raise Refusal("rdma_connect needs a new id with a resolved route")
        room = cm.LOOKUP_DATA_BYTES if subject.service == abi.UD else cm.REQUEST_DATA_BYTES
        offer, retries = self._offer(subject, parameters, room)
        level, traffic_class = self._class_of(subject)
        port = cm.port_in(subject.space, subject.peer_port)
        request = replace(
            self.cm.request_for(offer, subject.port, subject.peer, port, level, traffic_class >> 2),
            transport=_TRANSPORTS[subject.service],
            retry_count=retries,
        )
        if _ACK_TIMEOUT in subject.options:
            request = replace(request, timeout_code=min(subject.options[_ACK_TIMEOUT], 31))
        self._watch(subject, self.cm.send_request(subject.peer, request))

    def _in_state(self, subject: Id, call: str, *states: State) -> Connection:
        if subject.connection is None or subject.connection.state not in states:
            raise Refusal(f"the id is not ready for {call}")
        return subject.connection

    def _accept(self, subject: Id, uid: int, parameters: bytes) -> None:
        connection = self._in_state(subject, "rdma_accept", State.REQUESTED, State.REPLIED)
        if connection.state is State.REPLIED:
            self.cm.confirm(connection)
            return
        room = cm.LOOKUP_REPLY_DATA_BYTES if subject.service == abi.UD else cm.REPLY_DATA_BYTES
        subject.uid = uid
        self.cm.send_reply(connection, self._offer(subject, parameters, room)[0])

    def _reject(self, subject: Id, length: int, reason: int, data: bytes) -> None:
        connection = self._in_state(subject, "rdma_reject", State.REQUESTED, State.REPLIED)
        if length > cm.REJECT_DATA_BYTES:
            raise Refusal(f"a rejection has room for {cm.REJECT_DATA_BYTES} bytes of private data")
        subject.last_state = State.REJECTED
        self.cm.reject(connection, cm.Rejection(reason or cm.Reason.CONSUMER, data[:length]))

    def _disconnect(self, subject: Id) -> None:
        if subject.connection is None:
            raise Refusal("the id is not connected")
        self.cm.disconnect(subject.connection)

    def _on_change(self, subject: Id, connection: Connection) -> None:
        before, state = subject.last_state, connection.state
        subject.last_state = state
        is_datagram = subject.service == abi.UD
        if state is before or not subject.uid:
            return
        if state is State.REPLIED:
            self._report(subject, Event.CONNECT_RESPONSE, 0, self._parameters(subject))
        elif state is State.ESTABLISHED and before is State.REPLYING:
            self._report(subject, Event.ESTABLISHED)
        elif state is State.RESOLVED and before is State.REQUESTING:
            self._report(subject, Event.ESTABLISHED, 0, self._parameters(subject))
        elif state is State.CLOSED and before is not State.REQUESTING:
            self._report(subject, Event.DISCONNECTED)
            engine = self._scheduler.engine
            subject.in_time_wait_until = engine.now + _TIME_WAIT
            engine.call_at(subject.in_time_wait_until, partial(self._end_time_wait, subject))
        elif state is State.TIMED_OUT:
            self._report(subject, Event.UNREACHABLE, -errno.ETIMEDOUT)
        elif state is State.REJECTED and (rejection := connection.rejection):
            data = _PARAMETERS.pack(0, 0, rejection.data, len(rejection.data), *bytes(7))
            event = Event.UNREACHABLE if is_datagram else Event.REJECTED
            self._report(subject, event, rejection.reason, b"" if is_datagram else data)

    def _end_time_wait(self, subject: Id) -> None:
        if subject.number in self._ids:
            self._report(subject, Event.TIMEWAIT_EXIT)

    def _qp_attributes(self, subject: Id, state: int) -> bytes:
        connection, service = subject.connection, subject.service
        offer = connection.peer_offer if connection else None
        is_early = state != abi.State.INIT and service != abi.UD and offer is None
        if is_early or not abi.State.INIT <= state <= abi.State.RTS:
            raise Refusal("the id does not yet know the attributes of that state")
        needed, _ = masks_of(service, abi.State(state - 1), abi.State(state))
        attributes = abi.KernelQpAttr(
            qp_attr_mask=Mask.STATE | needed, qp_state=state, port_num=1, qkey=_UDP_QKEY
        )
        if connection and offer:
            request, most = connection.request, self.cm.settings.max_reads
            reads = abi.REMOTE_READ | abi.REMOTE_ATOMIC if offer.own_reads else 0
            attributes.qp_access_flags = abi.REMOTE_WRITE | reads
            attributes.ah_attr = self._address_vector(subject)
            attributes.path_mtu = mtu_code(request.mtu)
            attributes.dest_qp_num = offer.queue_pair
            attributes.rq_psn, attributes.sq_psn = subject.own_psn, offer.psn
            attributes.max_dest_rd_atomic = min(offer.own_reads, most)
            attributes.max_rd_atomic = min(offer.max_reads, most)
            attributes.min_rnr_timer = rnr_timer_code(self._adapter.tables.nic.rnr_timer)
            attributes.timeout = min(subject.options.get(_ACK_TIMEOUT, request.timeout_code), 31)
            subject.channel.process.command.takes_timeout_from_cm = (
                _ACK_TIMEOUT not in subject.options
            )
            attributes.retry_cnt, attributes.rnr_retry = request.retry_count, offer.rnr_retry
        return bytes(attributes)
