"""Checks the invariant and variant CRCs of whole packets."""

from itertools import repeat
from zlib import crc32

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from protocols.wire.crc import link_crc
from rdmalab.analysis.columns import FileBytes, Groups, Ints, Mask
from rdmalab.analysis.decode.link import Carried
from rdmalab.analysis.decode.network import BTH_BYTES, ICRC_BYTES, VCRC_BYTES, Envelopes, Framing

_MASKED_LRH_CRC = crc32(b"\xff" * 8)
_SHORT_BYTES = 4  # after the BTH

# The bits that a hop may change count as ones. Negative offsets are from the end of the BTH.
_BTH_VARIANT = {-8: 0xFF}
_UDP_VARIANT = {-14: 0xFF, -13: 0xFF}
_GRH_VARIANT = {0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF}
_VARIANT_BITS = {
    Framing.ROCE_IPV4: {1: 0xFF, 8: 0xFF, 10: 0xFF, 11: 0xFF} | _UDP_VARIANT | _BTH_VARIANT,
    Framing.ROCE_IPV6: _GRH_VARIANT | _UDP_VARIANT | _BTH_VARIANT,
    Framing.ROCE_V1: _GRH_VARIANT | _BTH_VARIANT,
    Framing.INFINIBAND_LOCAL: {0: 0xF0} | _BTH_VARIANT,
    Framing.INFINIBAND_GLOBAL: _GRH_VARIANT | _BTH_VARIANT,
}


def find_bad_icrc(file: FileBytes, packets: Envelopes, whole: Mask) -> Mask:
    bad = np.zeros(len(packets), np.bool_)
    checked = np.flatnonzero(whole)
    header_bytes = packets.bth + BTH_BYTES - packets.icrc_start
    # An ACK is so short that one step over all of it is quicker than two.
    covered_bytes = packets.end - ICRC_BYTES - packets.icrc_start
    is_short = covered_bytes <= header_bytes + _SHORT_BYTES
    copied_bytes = np.where(is_short, covered_bytes, header_bytes)
    layouts = Groups(
        ((header_bytes << 16 | copied_bytes) * len(Framing) + packets.framing)[checked]
    )
    for layout in layouts:
        rows = checked[layout]
        framing = Framing(packets.framing[rows[0]])
        mask = np.zeros(copied_bytes[rows[0]], np.uint8)
        for offset, bits in _VARIANT_BITS[framing].items():
            mask[offset % header_bytes[rows[0]]] = bits
        seed = 0 if framing == Framing.INFINIBAND_LOCAL else _MASKED_LRH_CRC
        icrc = packets.end[rows] - ICRC_BYTES
        if is_short[rows].all() and _are_sound(file, packets.icrc_start[rows], mask, seed):
            continue
        computed = _compute(file, packets.icrc_start[rows], icrc, mask, seed)
        bad[rows] = computed != file.read(icrc, ICRC_BYTES, "<")
    return bad


def find_bad_vcrc(file: FileBytes, packets: Envelopes, carried: Carried) -> Mask:
    has_vcrc = packets.framing >= Framing.INFINIBAND_LOCAL
    checked = has_vcrc & (packets.end + VCRC_BYTES <= carried.end)
    spans = zip(carried.start[checked].tolist(), packets.end[checked].tolist(), strict=True)
    bad, data = np.zeros(len(packets), np.bool_), file.data
    bad[checked] = [link_crc(data[lrh:end]) != data[end : end + VCRC_BYTES] for lrh, end in spans]
    return bad


def _are_sound(file: FileBytes, start: Ints, mask: NDArray[np.uint8], seed: int) -> bool:
    """For packets as long as the mask. In one CRC of them all, sound ones are interchangeable."""
    rows = _masked(file, start, np.append(mask, np.zeros(ICRC_BYTES, np.uint8)))
    first = rows[0].tobytes()
    is_sound = crc32(first[:-ICRC_BYTES], seed) == int.from_bytes(first[-ICRC_BYTES:], "little")
    return is_sound and crc32(rows.data) == crc32(first * len(rows))


def _masked(file: FileBytes, start: Ints, mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return sliding_window_view(np.frombuffer(file.data, np.uint8), len(mask))[start] | mask


def _compute(file: FileBytes, start: Ints, end: Ints, mask: NDArray[np.uint8], seed: int) -> Ints:
    """Chained `map`s keep the loop over packets inside C, and payloads are never copied."""
    header_bytes = _masked(file, start, mask).view(f"V{len(mask)}").ravel().tolist()
    crcs = map(crc32, header_bytes, repeat(seed))
    if (start + len(mask) < end).any():
        spans = map(slice, (start + len(mask)).tolist(), end.tolist())
        crcs = map(crc32, map(memoryview(file.data).__getitem__, spans), crcs)
    return np.fromiter(crcs, np.int64, len(start))
