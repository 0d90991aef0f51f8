"""Sound devices break no rule, however badly they are captured. RDMALAB_SEEDS sets how often."""

import os
import random
from collections import defaultdict

import pytest
from scapy.utils import RawPcapReader

import rdmalab
from rdmalab.analysis import check
from support.captures import thin_copy, timed_frames
from support.environment import reference
from support.scenarios import FABRICS, drop, flow, scenario, star

ROUNDS = int(os.environ.get("RDMALAB_SEEDS", "1"))
FOLDERS = ["linux-rdma", "public/captures"]


def records(path):
    """The link type, and (nanoseconds, frame) of a classic pcap file."""
    with RawPcapReader(str(path)) as reader:
        return reader.linktype, timed_frames(path)


def cut(draw, frames):
    first, last = sorted(draw.randint(0, len(frames)) for _ in range(2))
    return draw.choice([frames[first:], frames[:last], frames[first:last]])


def thinned(draw, frames):
    kept = draw.choice([0.2, 0.5, 0.8, 0.95])
    return [each for each in frames if draw.random() < kept]


def late_to(address, frames):
    shifted = [(time_ns + 50_000 * (frame[:6] == address), frame) for time_ns, frame in frames]
    return sorted(shifted, key=lambda each: each[0])


def one_way_late(draw, frames):
    return late_to(draw.choice(frames)[1][:6], frames) if frames else frames


def all_three(draw, frames):
    return cut(draw, thinned(draw, one_way_late(draw, frames)))


def runs_in(folder):
    """The files of each recording."""
    runs = defaultdict(list)
    for path in sorted(reference(folder).glob("*.pcap")):
        runs[path.name.partition(".")[0]].append(path)
    assert len(runs) > 20
    return runs


def alarms_when_spoilt(wire, folder, spoil, rounds):
    alarms = []
    for name, paths in runs_in(folder).items():
        views = list(map(records, paths))
        for seed in range(rounds * len(views) ** 2):
            draw = random.Random(f"{name} {seed}")
            files = [
                wire.pcap(spoil(draw, frames), f"{side}.pcap", link_type=link_type)
                for side, (link_type, frames) in zip("ab", views, strict=False)
            ]
            given = draw.choice([files, files, files[:1], files[-1:]])
            alarms += [(name, seed, str(each)) for each in check(given).violations[:1]]
    return alarms


@pytest.mark.parametrize("spoil", [cut, thinned, one_way_late, all_three])
@pytest.mark.parametrize("folder", FOLDERS)
def test_no_false_alarm(wire, folder, spoil):
    assert alarms_when_spoilt(wire, folder, spoil, ROUNDS) == []


@pytest.mark.slow
@pytest.mark.parametrize("spoil", [thinned, all_three])
@pytest.mark.parametrize("folder", FOLDERS)
def test_no_false_alarm_in_many_draws(wire, folder, spoil):
    assert alarms_when_spoilt(wire, folder, spoil, 10 * ROUNDS) == []


def every_spoiling(frames):
    """Whole, without each start and each end, and late to each address."""
    yield "whole", frames
    for at in range(1, len(frames)):
        yield f"until {at}", frames[:at]
        yield f"from {at + 1}", frames[at:]
    for address in sorted({frame[:6] for _, frame in frames}):
        yield f"late to {address.hex()}", late_to(address, frames)


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS)
def test_no_false_alarm_whole_cut_at_any_frame_or_late_in_any_direction(wire, folder):
    alarms = []
    for paths in runs_in(folder).values():
        alarms += [(paths, str(each)) for each in check(paths).violations[:1]]
        for path in paths:
            link_type, frames = records(path)
            for how, kept in every_spoiling(frames):
                found = check(wire.pcap(kept, link_type=link_type)).violations
                alarms += [(path.name, how, str(each)) for each in found[:1]]
    assert alarms == []


@pytest.mark.parametrize(
    ("fabric", "draws"),
    [
        ("roce", 3),
        *(pytest.param(it, 20, marks=pytest.mark.slow) for it in [*FABRICS, "uet", "srd"]),
    ],
)
def test_a_named_port_that_is_seen_to_drop_proves_no_absence(tmp_path, fabric, draws):
    work = [flow(9000, op=op, message_size=3000) for op in ("write", "send", "read")]
    document = scenario(
        star(2), *work, faults=[drop("h0", "s0", nth=[2, 11])], fabric={"mtu": 1024}
    )
    rdmalab.run(document, fabric=fabric, capture="hosts", out=tmp_path / "run")
    views, alarms = sorted((tmp_path / "run" / "captures").iterdir()), []
    for seed in range(draws):
        draw = random.Random(seed)
        files = [thin_copy(each, tmp_path, draw.choice([0.2, 0.5, 0.8]), draw) for each in views]
        for given in (files, files[:1], files[1:]):
            alarms += [(seed, str(each)) for each in check(given).violations[:1]]
    assert alarms == []
