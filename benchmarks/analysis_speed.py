"""How fast `rdmalab analyze` is beside tshark, how it scales, and how much memory it takes.

    python benchmarks/analysis_speed.py [--packets 1000000] [--scale] [--stream-gb 4]

Times are CPU seconds of the whole command, start-up included. Run it on an installed, compiled
build: a checkout on sys.path hides that.
"""

import argparse
import json
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import RDMALAB, Usage, measure

ANALYZE = [*RDMALAB, "analyze", "--json"]
BTH_FIELDS = ["infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn"]
CONNECTIONS = 16
MTU = 4096
# A round is one WRITE of seven packets and its ACK, on every connection.
OPCODES = [0x06, *[0x07] * 5, 0x08, 0x11]
WRITE_PACKETS = len(OPCODES) - 1
ROUND_PACKETS = CONNECTIONS * len(OPCODES)
RECORD_HEADER_BYTES = 16
PSN_AT = RECORD_HEADER_BYTES + 14 + 20 + 8 + 9  # in a pcap record
NAK_EVERY_ROUNDS = 500


def frame(connection: int, opcode: int, psn: int, syndrome: int = 0x1F) -> bytes:
    is_ack = opcode == 0x11
    hosts = [bytes([10, 0, 0, 1 + connection]), bytes([10, 0, 1, 1])]
    body = bytes([syndrome, 0, 0, 0]) if is_ack else bytes(MTU)
    if opcode == 0x06:
        body = struct.pack(">QII", 0, 0, WRITE_PACKETS * MTU) + body

    def packet(ones: int) -> bytes:
        size = 8 + 12 + len(body) + 4
        ip = struct.pack(">BBHHHBBH", 0x45, ones & 0xFF, 20 + size, 0, 0, 255, 17, ones)
        udp = struct.pack(">HHHH", 50000 + connection, 4791, size, ones)
        bth = struct.pack(">BBHBBHI", opcode, 0, 0xFFFF, ones & 0xFF, 0, 100 + connection, psn)
        return ip + b"".join(hosts[::-1] if is_ack else hosts) + udp + bth + body

    icrc = zlib.crc32(b"\xff" * 8 + packet(0xFFFF)).to_bytes(4, "little")
    return bytes(12) + b"\x08\x00" + packet(0) + icrc


def capture(packets: int, snap: int) -> Iterator[bytes]:
    """A pcap file in pieces. Now and then a NAK makes every connection send a WRITE again."""
    yield struct.pack("<IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, snap, 1)
    psn, time_ns = 0, 0
    templates = {False: _round(0, False, snap), True: _round(0, True, snap)}
    for number in range(-(-packets // ROUND_PACKETS)):
        refused = number % NAK_EVERY_ROUNDS == NAK_EVERY_ROUNDS - 1
        if snap > MTU:  # the ICRC covers the PSN
            data, starts, _ = _round(psn, refused, snap)
        else:
            data, starts, psns = templates[refused]
            psn_bytes = (psns + psn)[:, None] >> [16, 8, 0] & 255
            data[starts[:, None] + PSN_AT + np.arange(3)] = psn_bytes
            # ACKs are short enough to be whole, so theirs must hold too.
            for connection, start in enumerate(starts[-CONNECTIONS:] + RECORD_HEADER_BYTES):
                ack = frame(connection, 0x11, int(psns[-1]) + psn, 0x60 if refused else 0x1F)
                data[start : start + len(ack)] = np.frombuffer(ack, np.uint8)
        times = np.column_stack(np.divmod(time_ns + 334 * np.arange(len(starts)), 10**9))
        data[starts[:, None] + np.arange(8)] = times.astype("<u4").view(np.uint8)
        yield data.tobytes()
        time_ns += 334 * len(starts)
        psn += 0 if refused else WRITE_PACKETS


def _round(psn: int, refused: bool, snap: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    psns = [*range(psn, psn + WRITE_PACKETS), psn if refused else psn + WRITE_PACKETS - 1]
    frames = [
        frame(connection, opcode, own_psn, 0x60 if refused else 0x1F)
        for opcode, own_psn in zip(OPCODES, psns, strict=True)
        for connection in range(CONNECTIONS)
    ]
    records = [struct.pack("<8xII", len(each[:snap]), len(each)) + each[:snap] for each in frames]
    starts = np.cumsum([0, *map(len, records[:-1])])
    return np.frombuffer(bytearray().join(records), np.uint8), starts, np.repeat(psns, CONNECTIONS)


def report(what: str, usage: Usage) -> None:
    result = json.loads(usage.output)
    totals = result["totals"]
    print(
        f"analyze, {what}: {result['rdma_packets']:,} packets, {totals['lost']:,} lost, "
        f"{totals['bad_icrc']} bad ICRCs, {usage.cpu_seconds:.2f} s, {usage.peak_mb:,.0f} MB"
    )


def compare_with_tshark(packets: int, scale: bool) -> None:
    tshark = shutil.which("tshark") or sys.exit("tshark is not installed")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "headers.pcap"

        def analyse(count: int) -> Usage:
            with path.open("wb") as file:
                file.writelines(capture(count, snap=96))
            usage = sorted(measure([*ANALYZE, str(path)]) for _ in range(3))[1]
            report("headers only, median of 3", usage)
            return usage

        ours = analyse(packets)
        fields = [part for field in BTH_FIELDS for part in ("-e", field)]
        theirs = measure([tshark, "-n", "-r", str(path), "-T", "fields", *fields])
        lines = theirs.output.count("\n")
        print(f"tshark: {lines:,} lines, {theirs.cpu_seconds:.2f} s, {theirs.peak_mb:,.0f} MB")
        print(f"analyze is {theirs.cpu_seconds / ours.cpu_seconds:.1f} times as fast")
        if scale:
            ratio = analyse(10 * packets).cpu_seconds / ours.cpu_seconds
            print(f"ten times the packets take {ratio:.1f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--packets", type=int, default=1_000_000, help="0 skips the comparison")
    parser.add_argument("--scale", action="store_true", help="also time ten times the packets")
    parser.add_argument(
        "--stream-gb", type=float, default=0, help="pipe in this much, whole frames"
    )
    arguments = parser.parse_args()
    print(subprocess.check_output([*RDMALAB, "--version"], text=True).strip())
    if arguments.packets:
        compare_with_tshark(arguments.packets, arguments.scale)
    if arguments.stream_gb:
        round_bytes = len(_round(0, False, 65535)[0])
        packets = int(arguments.stream_gb * 1e9 / round_bytes * ROUND_PACKETS)
        limit_gb = max(arguments.stream_gb / 4, 1)
        usage = measure(
            [*ANALYZE, "-"], stdin=capture(packets, snap=65535), limit_bytes=int(limit_gb * 1e9)
        )
        report(f"{arguments.stream_gb:g} GB of whole frames in {limit_gb:g} GB of memory", usage)


if __name__ == "__main__":
    main()
