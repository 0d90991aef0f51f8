"""The server that libumad2sim talks to, over abstract Unix datagram sockets."""

import errno
import secrets
import selectors
import shutil
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from emu.management.firmware.node import Firmware
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.mad import MAD_BYTES, Attribute

_MAGIC = 0xDEADBEEF
_CONTROL = struct.Struct("=IIII64s")  # magic, client, request, length, data
_GREETING = struct.Struct("=III32s")  # process or client, queue pair, is a manager, host
_MESSAGE = struct.Struct(f">H2xH2xIII4xQ{MAD_BYTES}s")  # LIDs, queue pairs, status, length
_ERROR, _CONNECT, _DISCONNECT, _VENDOR, _SET_MANAGER = 0, 1, 2, 4, 9
_ATTRIBUTES = {7: Attribute.NodeInfo, 8: Attribute.PortInfo, 10: Attribute.PKeyTable}
_SEND_PATIENCE_S = 10


@dataclass(eq=False)
class Client:
    """One process that has opened the emulated adapter."""

    number: int
    node: Firmware
    link: socket.socket
    sysfs: Path | None  # the library's imitation, which a killed process leaves behind
    awaited: set[int] = field(default_factory=set)  # transactions

    def deliver(self, datagram: Datagram, timed_out: bool = False) -> None:
        qp, status = datagram.queue_pair, errno.ETIMEDOUT if timed_out else 0
        fields = (datagram.dlid, datagram.slid, qp, qp, status, datagram.length, datagram.mad)
        with suppress(OSError):  # it has been killed
            self.link.send(_MESSAGE.pack(*fields))


class UmadServer:
    def __init__(
        self,
        find_host: Callable[[str], Firmware | None],
        on_manager: Callable[[Client, bool], None],
    ) -> None:
        self.name = f"rdmalab-{secrets.token_hex(8)}"
        self.clients: dict[int, Client] = {}
        self._find_host = find_host
        self._on_manager = on_manager
        self._numbers = count(1)
        self._selector = selectors.DefaultSelector()
        self._control = self._bind("ctl")
        self._selector.register(self._control, selectors.EVENT_READ)

    def receive(self, patience_s: float) -> Iterator[tuple[Client, Datagram]]:
        """The MADs that are waiting. Requests about the adapter itself are answered here."""
        for key, _ in self._selector.select(patience_s):
            client: Client | None = key.data
            if client is None:
                self._answer_control()
            elif client.number in self.clients:
                with suppress(ConnectionError, struct.error):
                    dlid, slid, *_, length, mad = _MESSAGE.unpack(client.link.recv(_MESSAGE.size))
                    yield client, Datagram.written(slid, dlid, mad[:length])

    def close(self) -> None:
        for client in list(self.clients.values()):
            self._disconnect(client)
            if client.sysfs is not None:
                shutil.rmtree(client.sysfs, ignore_errors=True)
        self._selector.close()
        self._control.close()

    def _address(self, suffix: str) -> bytes:
        return f"\0{self.name}:{suffix}\0".encode()

    def _bind(self, suffix: str) -> socket.socket:
        link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        link.bind(self._address(suffix))
        link.settimeout(_SEND_PATIENCE_S)
        return link

    def _answer_control(self) -> None:
        message, sender = self._control.recvfrom(_CONTROL.size)
        if len(message) != _CONTROL.size or not sender:
            return
        magic, number, request, length, data = _CONTROL.unpack(message)
        answer = self._carry_out(request, number, data) if magic == _MAGIC else None
        outcome = _ERROR if answer is None else request
        with suppress(OSError):
            self._control.sendto(
                _CONTROL.pack(_MAGIC, number, outcome, length, answer or b""), sender
            )

    def _carry_out(self, request: int, number: int, data: bytes) -> bytes | None:
        if request == _CONNECT:
            return self._connect(data)
        client = self.clients.get(number)
        if client is None:
            return None
        if request in _ATTRIBUTES:
            return client.node.attributes.read(_ATTRIBUTES[request])
        if request == _DISCONNECT:
            self._disconnect(client)
        elif request == _SET_MANAGER:
            self._on_manager(client, any(data[:4]))
        return b"" if request in (_DISCONNECT, _SET_MANAGER, _VENDOR) else None

    def _connect(self, greeting: bytes) -> bytes | None:
        process, qp, is_manager, host = _GREETING.unpack_from(greeting)
        node = self._find_host(host.rstrip(b"\0").decode(errors="ignore"))
        if node is None:
            return None
        number = next(self._numbers)
        link = self._bind(f"out{number}")
        try:
            link.connect(self._address(f"in{process}"))
        except OSError:
            link.close()
            return None
        client = self.clients[number] = Client(number, node, link, _future_sysfs(process))
        self._selector.register(link, selectors.EVENT_READ, client)
        return _GREETING.pack(number, qp, is_manager, host)

    def _disconnect(self, client: Client) -> None:
        self._on_manager(client, False)
        del self.clients[client.number]
        self._selector.unregister(client.link)
        client.link.close()


def _future_sysfs(process: int) -> Path | None:
    """None if something is there already, which is then not ours to remove."""
    try:
        path = Path(f"/proc/{process}/cwd").readlink() / f"sys-{process}"
        return None if path.exists() else path
    except OSError:
        return None
