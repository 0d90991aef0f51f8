"""`check` on captures that hold no RoCE or InfiniBand packet."""

import json

import pytest

import rdmalab
from emu.results.capture.pcapng import section_header
from support.scenarios import flow, scenario, star

CORRUPT = {"kind": "corrupt", "link": ["s0", "h1"], "nth": [2]}


@pytest.mark.parametrize("fabric", ["tcp", "iwarp", "uet", "srd"])
@pytest.mark.parametrize("faults", [[], [CORRUPT]], ids=["clean", "corrupt"])
def test_other_fabrics_pass_with_a_warning_unless_a_checksum_fails(fabric, faults, cli, tmp_path):
    rdmalab.run(scenario(star(2), flow(20_000), faults=faults), fabric=fabric, out=tmp_path)
    done = cli("check . --json")
    assert done.status == len(faults)
    assert json.loads(done.out)["counts"] == ({"checksum": 1} if faults else {})
    assert done.err.startswith("warning: no RoCE or InfiniBand packet was found, so none")


def test_an_empty_capture_warns_and_an_unreadable_one_is_refused(cli, tmp_path):
    (tmp_path / "empty").write_bytes(section_header())
    done = cli("check empty")
    assert done.status == 0 and "the right interface?" in done.err and "Passed" not in done.out
    (tmp_path / "text").write_text("no capture")
    assert "not a pcap" in cli("check text").refusal()
