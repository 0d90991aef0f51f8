"""Reads a set of captures into one set of tables, a window at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from rdmalab.analysis.capture.files import STDIN, find_captures, open_capture, read_batches
from rdmalab.analysis.capture.frames import Batch, Direction, FilePorts
from rdmalab.analysis.capture.window import Window
from rdmalab.analysis.columns import NO_ROWS, FileBytes, Groups, Ints, Pile, count, join
from rdmalab.analysis.decode import link
from rdmalab.analysis.decode.control import decode_others
from rdmalab.analysis.decode.icrc import find_bad_vcrc
from rdmalab.analysis.decode.infiniband import decode_cm_messages, decode_headers, decode_infiniband
from rdmalab.analysis.decode.multipath import MultipathHeaders, decode_multipath
from rdmalab.analysis.decode.network import find_rdma
from rdmalab.analysis.decode.tcp import TcpDecoder
from rdmalab.analysis.decode.traffic import (
    Catalogue,
    CmMessages,
    InfinibandHeaders,
    OtherFrames,
    Packets,
    Sightings,
)
from rdmalab.analysis.decode.tunnels import strip_tunnels
from rdmalab.analysis.decode.views import join_rotated_files, split_merged_views
from rdmalab.analysis.options import CapturePaths, Options, Progress
from rdmalab.analysis.result import CaptureError, CaptureSummary
from rdmalab.analysis.wording import printable
from rdmalab.wording import counted

_Seen = TypeVar("_Seen", bound=Sightings)


@dataclass
class Traffic:
    """Everything read from a set of captures, before their views are merged."""

    catalogue: Catalogue
    packets: Packets
    others: OtherFrames
    cm_messages: CmMessages
    infiniband_headers: InfinibandHeaders  # empty unless they are for `check`
    multipath_headers: MultipathHeaders
    tcp: TcpDecoder


def load(paths: CapturePaths, options: Options) -> Traffic:
    catalogue = Catalogue()
    decoders = _Decoders(catalogue.addresses, options.for_check)
    for path in find_captures(paths, catalogue.warnings):
        name = "stdin" if path == STDIN else printable(str(path))
        try:
            _FileReader(name, catalogue, decoders, options.progress).read(path)
        except CaptureError as error:
            raise CaptureError(f"{name}: {error}") from error
        except OSError as error:
            raise CaptureError(f"{name}: {error.strerror or error}") from error
    traffic = decoders.finish(catalogue)
    join_rotated_files(catalogue, traffic.packets, traffic.others)
    traffic.packets = _in_file_order(traffic.packets, catalogue)
    traffic.others = _in_file_order(traffic.others, catalogue)
    split_merged_views(catalogue, traffic.packets)
    for table in (traffic.packets, traffic.others):
        table.order_ns = _never_backwards(table, catalogue)
    catalogue.warnings += _steps_back(traffic)
    return traffic


class _Decoders:
    """Offers frames to the decoder of each protocol in turn, and piles up their tables."""

    def __init__(self, names: dict[int, str], for_check: bool) -> None:
        self._names, self._for_check = names, for_check
        self._tcp = TcpDecoder()
        self._packets, self._segments = Pile(Packets), Pile(Packets)
        self._others, self._cm_messages = Pile(OtherFrames), Pile(CmMessages)
        self._infiniband_headers = Pile(InfinibandHeaders)
        self._multipath_headers = Pile(MultipathHeaders)

    def decode(self, file: FileBytes, carried: link.Carried, seen: Sightings) -> tuple[int, int]:
        """Returns how many RDMA packets were cut short: after their BTH, and before its end."""
        found, cut_before_bth = find_rdma(file, carried)
        rdma = carried[found.frame]
        packets = decode_infiniband(file, found, rdma, seen[found.frame], self._names)
        if self._for_check:
            packets.header = np.arange(len(packets), dtype=np.int32) + self._infiniband_headers.rows
            self._infiniband_headers.add(decode_headers(file, found, packets, rdma.end))
            packets.bad_vcrc = find_bad_vcrc(file, found, rdma)
        self._packets.add(packets)
        self._cm_messages.add(decode_cm_messages(file, found.bth, rdma.end, packets))
        if len(packets) < len(carried):
            rest = np.delete(np.arange(len(carried)), found.frame)
            self._decode_without_bth(file, carried[rest], seen[rest])
        return count(packets.cut), cut_before_bth

    def _decode_without_bth(self, file: FileBytes, carried: link.Carried, seen: Sightings) -> None:
        if ((carried.ethertype == link.IPV4) | (carried.ethertype == link.IPV6)).any():
            first_header = self._multipath_headers.rows
            packets, headers = decode_multipath(file, carried, seen, self._names, first_header)
            self._packets.add(packets)
            self._multipath_headers.add(headers)
            segments = self._tcp.decode(file, carried, seen, self._names)
            self._segments.add(segments)
            rest = np.isin(seen.frame, join([packets.frame, segments.frame]), invert=True)
            carried, seen = carried[rest], seen[rest]
        self._others.add(decode_others(file, carried, seen, self._for_check))

    def finish(self, catalogue: Catalogue) -> Traffic:
        segments = self._segments.table()
        is_studied = self._tcp.finish(segments, beside_rdma=self._packets.rows > 0)
        self._packets.add(segments[is_studied])
        self._others.add(OtherFrames.of(segments[~is_studied]))
        piles = self._packets.table(), self._others.table(), self._cm_messages.table()
        headers = self._infiniband_headers.table(), self._multipath_headers.table()
        return Traffic(catalogue, *piles, *headers, self._tcp)


class _FileReader:
    def __init__(
        self, name: str, catalogue: Catalogue, decoders: _Decoders, progress: Progress
    ) -> None:
        self._name = name
        self._catalogue = catalogue
        self._decoders = decoders
        self._progress = progress
        self._ports = FilePorts(len(catalogue.captures), catalogue.ports)
        self._extremes_ns: list[int] = []
        self._frames = 0
        self._empty_frames = 0
        self._cut_packets = 0
        self._cut_before_bth = 0
        self._unsupported: Counter[int] = Counter()  # frames by link type

    def read(self, path: Path) -> None:
        with open_capture(path) as file:
            size = 0 if path == STDIN else path.stat().st_size
            window = Window(file)
            for batch in read_batches(window):
                if len(batch.frames):
                    self._decode(batch)
                else:
                    self._ports.locate(batch, NO_ROWS, NO_ROWS)
                task = f"reading {Path(self._name).name}: {counted(self._frames, 'frame')}"
                self._progress(task, window.position / size if size else None)
        self._enter_in_catalogue(self._warnings(window))

    def _decode(self, batch: Batch) -> None:
        file = batch.file
        carried = link.strip_link_layers(batch)
        strip_tunnels(file, carried)
        unsupported = carried.ethertype == link.UNSUPPORTED
        self._unsupported.update(link.link_types(batch)[unsupported].tolist())
        self._empty_frames += int(np.count_nonzero(batch.frames.start == batch.frames.end))
        carried.ethertype[carried.start > carried.end] = link.UNREADABLE

        cut, cut_before_bth = self._decoders.decode(file, carried, self._sightings(batch, carried))
        self._cut_packets += cut
        self._cut_before_bth += cut_before_bth

    def _sightings(self, batch: Batch, carried: link.Carried) -> Sightings:
        direction = carried.direction
        port, point, cable = self._ports.locate(batch, carried.channel, direction)
        time_ns = link.precise_times(batch)
        self._extremes_ns += [int(time_ns.min()), int(time_ns.max())] if len(time_ns) else []
        first, self._frames = self._frames + 1, self._frames + len(carried)
        return Sightings(
            port=port,
            direction=direction,
            heading=np.where(direction == Direction.UNKNOWN, carried.heading, direction),
            point=point,
            frame=np.arange(first, first + len(carried)),
            time_ns=time_ns,
            order_ns=time_ns,
            identity=cable,
        )

    def _warnings(self, window: Window) -> list[str]:
        warnings = [window.unpacking_error] if window.unpacking_error else []
        if window.data:
            warnings.append(f"cut off or damaged after frame {self._frames}; the rest is not read")
        for link_type, frames in self._unsupported.items():
            cause = f"link type {link_type} is not supported, only {link.SUPPORTED}"
            if frames == self._frames:
                raise CaptureError(cause)
            warnings.append(f"skipped {counted(frames, 'frame')}: {cause}")
        if self._empty_frames:
            warnings.append(f"skipped {counted(self._empty_frames, 'empty or damaged record')}")
        if self._cut_before_bth:
            warnings.append(
                f"skipped {counted(self._cut_before_bth, 'RDMA packet')} cut off before the end "
                "of the BTH; capture with a snap length of 128 or more"
            )
        return warnings

    def _enter_in_catalogue(self, warnings: list[str]) -> None:
        catalogue, times = self._catalogue, self._extremes_ns or [0]
        catalogue.warnings += [f"{self._name}: {warning}" for warning in warnings]
        catalogue.ports += self._ports.labelled(Path(self._name).name)
        catalogue.spans_ns.append((min(times), max(times)))
        catalogue.captures.append(
            CaptureSummary(path=self._name, frames=self._frames, cut_rdma_packets=self._cut_packets)
        )


def _in_file_order(table: _Seen, catalogue: Catalogue) -> _Seen:
    """Each decoder piles up its own, and a rotated capture's files may be given in any order."""
    if len(catalogue.captures) == 1 and (table.frame[1:] > table.frame[:-1]).all():
        return table
    capture = catalogue.capture_of_port()
    place = capture[table.port] << 40 | table.frame
    return table if (place[1:] > place[:-1]).all() else table[np.argsort(place, kind="stable")]


def _steps_back(traffic: Traffic) -> Iterator[str]:
    packets = traffic.packets
    early = np.flatnonzero(packets.time_ns < packets.order_ns)
    capture = traffic.catalogue.capture_of_port()
    for row in early[Groups(capture[packets.port[early]]).first]:
        at = traffic.catalogue.reference(packets.port[row], packets.frame[row])
        yield f"{at.capture}: time steps back at frame {at.frame}; file order is used"


def _never_backwards(seen: Sightings, catalogue: Catalogue) -> Ints:
    time_ns, capture = seen.time_ns, catalogue.capture_of_port()
    steps = np.flatnonzero(time_ns[1:] < time_ns[:-1])
    if (capture[seen.port[steps]] != capture[seen.port[steps + 1]]).all():
        return time_ns
    order_ns = time_ns.copy()
    for rows in Groups(seen.port * len(Direction) + seen.direction):
        order_ns[rows] = np.maximum.accumulate(time_ns[rows])
    return order_ns
