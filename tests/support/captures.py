"""Reads captures with Scapy's file readers, without dissecting them."""

import struct
from typing import NamedTuple

from scapy.utils import RawPcapNgReader, RawPcapReader

from protocols.wire.codec import decode
from support.environment import DATA, reference

_PACKET_BLOCK = 6
_ERF = 197
_ERF_FLOW_CONTROL = 25


class Record(NamedTuple):
    time_ns: int
    outbound: bool
    data: bytes
    infiniband: bool

    @property
    def packet(self):
        return decode(self.data, self.infiniband)


def records(folder, node):
    found = []
    with RawPcapNgReader(str(folder / "captures" / f"{node}.pcapng")) as reader:
        for data, meta in reader:
            if meta.linktype == _ERF:
                length = 6 if data[8] == _ERF_FLOW_CONTROL else int.from_bytes(data[14:16])
                data = data[16 : 16 + length]
            time_ns = meta.tshigh << 32 | meta.tslow
            found.append(Record(time_ns, meta.direction == 2, data, meta.linktype == _ERF))
    return found


def timed_frames(path):
    """(nanoseconds, frame) of a pcap file, or of a pcapng file that a run wrote."""
    with RawPcapReader(str(path)) as reader:
        if isinstance(reader, RawPcapNgReader):
            return [(meta.tshigh << 32 | meta.tslow, data) for data, meta in reader]
        tick_ns = 1 if reader.nano else 1000
        return [(meta.sec * 10**9 + meta.usec * tick_ns, data) for data, meta in reader]


def pcap_frames(path):
    return [data for _, data in timed_frames(path)]


def linux_frames(name):
    """Of a recording of Linux's RDMA. Only a few of those are in the repository."""
    relative = f"linux-rdma/{name}.pcap"
    return pcap_frames(DATA / relative if (DATA / relative).exists() else reference(relative))


def thin_copy(pcapng, folder, share, draw):
    """With that share of its frames, and its ports' names."""
    data, at, blocks = pcapng.read_bytes(), 0, []
    while at < len(data):
        kind, length = struct.unpack_from("<II", data, at)
        if kind != _PACKET_BLOCK or draw.random() < share:
            blocks.append(data[at : at + length])
        at += length
    (folder / pcapng.name).write_bytes(b"".join(blocks))
    return folder / pcapng.name


def capture_bytes(folder):
    return {path.name: path.read_bytes() for path in (folder / "captures").iterdir()}
