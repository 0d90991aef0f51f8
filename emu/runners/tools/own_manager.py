"""The built-in subnet manager, as InfiniBand's tools see it."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from controller.config import ControllerConfig
from controller.subnet.administrator import Administrator
from emu.management.direct_bringup import plan_directly
from emu.management.firmware.node import Firmware
from emu.network import Network
from protocols.wire.infiniband.administration import NO_RECORDS, PathRecord
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.mad import LARGEST_MTU, Method, Status
from protocols.wire.packet import DEFAULT_PKEY

_MASTER = 3
_PATH_RECORD = 0x35
_GET_TABLE = 0x12
_TOO_FEW_COMPONENTS = 0x0600
# Places in an administration MAD, and bits of its component mask.
_SEGMENT, _RECORD_WORDS, _COMPONENTS, _RECORD = 24, 44, 48, 56
_DGID, _SGID, _DLID, _SLID = (1 << bit for bit in range(2, 6))
# The header of a transfer's only segment: version, data, then active, first and last.
_ONLY_SEGMENT = struct.pack(">BBBxII", 1, 1, 7, 1, 20 + 64)


class OwnManager:
    """What our own subnet manager answers to tools: who it is, and one path record at a time."""

    def __init__(
        self, network: Network, config: ControllerConfig, nodes: Sequence[Firmware]
    ) -> None:
        self._network = network
        self._config = config
        self._nodes = nodes
        self._adapter_count = sum(map(len, network.hosts.values()))  # they come first

    def answer(self, query: Datagram) -> Datagram:
        if query.is_smp and query.method == Method.GET:
            guid = self._nodes[0].attributes.nameplate.port_guid
            return query.response(struct.pack(">Q12xB", guid, _MASTER))
        if query.attribute != _PATH_RECORD or query.method not in (Method.GET, _GET_TABLE):
            return query.response(status=Status.UNSUPPORTED_ATTRIBUTE)
        wanted, given = PathRecord.unpack(bytes(query.mad[_RECORD:])), query.number(_COMPONENTS, 8)
        if not (given & (_SLID | _SGID) and given & (_DLID | _DGID)):
            return query.response(status=_TOO_FEW_COMPONENTS)
        source = self._find(wanted.slid if given & _SLID else None, wanted.source_guid)
        target = self._find(wanted.dlid if given & _DLID else None, wanted.target_guid)
        record = source and target and self._path(source, target, wanted.qos_class)
        if not record:
            return query.response(status=NO_RECORDS)
        response = query.response(record.pack(), start=_RECORD)
        response.mad[_RECORD_WORDS : _RECORD_WORDS + 2] = (len(record.pack()) // 8).to_bytes(2)
        if query.method == _GET_TABLE:
            response.mad[_SEGMENT : _SEGMENT + len(_ONLY_SEGMENT)] = _ONLY_SEGMENT
        return response

    def _find(self, lid: int | None, guid: int) -> Firmware | None:
        for node in self._nodes:
            if node.attributes.nameplate.port_guid == guid if lid is None else node.lid == lid:
                return node
        return None

    def _path(self, source: Firmware, target: Firmware, qos_class: int) -> PathRecord | None:
        query = PathRecord(slid=source.lid, dlid=target.lid, qos_class=qos_class)
        record: PathRecord | None = replace(query, pkey=DEFAULT_PKEY, mtu=LARGEST_MTU)
        if max(map(self._nodes.index, (source, target))) < self._adapter_count:
            record = self._administrator.path(query)
        return record and replace(
            record,
            source_guid=source.attributes.nameplate.port_guid,
            target_guid=target.attributes.nameplate.port_guid,
        )

    @cached_property
    def _administrator(self) -> Administrator:
        return Administrator(plan_directly(self._network.devices, self._config))
