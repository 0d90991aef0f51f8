"""Packets from Linux and from adapters are rebuilt from their fields, CRCs recomputed."""

import json
import re
from collections import Counter

import pytest
from scapy.utils import rdpcap

from rdmalab.layers import AETH, BTH, DETH, GRH, LRH, MAD, RETH, DirectedRouteSMP
from support.crafting import from_fields
from support.environment import DATA, reference


def rdma_packets(path):
    return [packet for packet in rdpcap(str(path)) if BTH in packet]


def count_reencoded(packets):
    return sum(bytes(from_fields(packet)) == packet.original for packet in packets)


@pytest.mark.parametrize(
    ("name", "count"),
    [("rping", 41), ("send_imm_padded", 4), ("atomic_cmp_swap", 20), ("ud_pingpong", 20)],
)
def test_shipped_soft_roce_captures_reencode(name, count):
    packets = rdma_packets(DATA / "linux-rdma" / f"{name}.pcap")
    assert len(packets) == count_reencoded(packets) == count


def test_reencoding_uses_the_fields_and_not_the_captured_crc():
    packet = rdma_packets(DATA / "linux-rdma" / "rping.pcap")[0]
    packet[BTH].icrc ^= 1
    assert bytes(packet) != packet.original
    assert bytes(from_fields(packet)) == packet.original
    packet[BTH].psn ^= 1
    assert bytes(from_fields(packet))[-4:] != packet.original[-4:]


def test_every_soft_roce_capture_reencodes():
    folder = reference("linux-rdma")
    runs = json.loads((folder / "truth.json").read_text())["captures"].values()
    files = {name: truth for run in runs for name, truth in run["files"].items()}
    roce_files = {name: truth for name, truth in files.items() if truth.get("roce_frames")}
    assert len(roce_files) > 20
    for name, truth in roce_files.items():
        packets = rdma_packets(folder / name)
        assert count_reencoded(packets) == truth["roce_frames"], name
        assert Counter(str(p[BTH].opcode) for p in packets) == truth["tshark_bth_opcodes"], name
        syndromes = Counter(str(p[AETH].syndrome) for p in packets if AETH in p)
        assert syndromes == truth["tshark_aeth_syndromes"], name


def test_native_infiniband_sample_reencodes():
    packets = rdma_packets(reference("public/captures/ib_erf_wireshark_sample.pcap"))
    assert len(packets) == count_reencoded(packets) == 43
    assert sum(LRH in packet for packet in packets) == 43
    assert sum(GRH in packet for packet in packets) == 6
    assert sum(DETH in packet for packet in packets) == 24
    assert DirectedRouteSMP in packets[0]
    assert packets[0][MAD].method == 0x01
    assert packets[1][MAD].returning


def test_published_vectors_reencode():
    folder = reference("public/captures")
    packets = rdma_packets(folder / "vectors_scapy_cnp_rocev1.pcap")
    packets += rdma_packets(folder / "vector_pcapplusplus.pcap")
    assert len(packets) == count_reencoded(packets) == 4
    assert [packet[BTH].payload.name for packet in packets] == ["CNP", "RETH", "AETH", "RETH"]
    assert packets[1][RETH].dmalen == len(packets[1].load)


def test_adapter_captures_reencode_exactly_where_their_icrc_is_good():
    """Some capture paths rewrote headers. The list of sources counts the ICRCs that survived."""
    folder = reference("public")
    rows = [row.split("\t") for row in (folder / "SOURCES.tsv").read_text().splitlines()]
    notes = {row[0]: row[-1] for row in rows if row[0].startswith("captures/rocev")}
    assert len(notes) > 10
    for name, note in notes.items():
        good = re.search(r"ICRC ok x(\d+)", note)
        packets = rdma_packets(folder / name)
        assert packets, name
        assert count_reencoded(packets) == (int(good[1]) if good else 0), name
        assert all(bytes(packet) == packet.original for packet in packets), name
