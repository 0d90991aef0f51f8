"""PortInfo's link speed and width. The codes are those of rdma-core's libibmad."""

import subprocess

import pytest

import rdmalab
from protocols.layers.attributes import PortInfo
from protocols.wire.infiniband import mad
from protocols.wire.infiniband.datagram import Datagram
from support.captures import records
from support.environment import require_tool
from support.scenarios import flow, scenario, star

TWO_LANES = """
Switch 2 "S-0000000000000001" # "s0" lid 1
[1] "H-0000000000000002"[1] # "h0" lid 2 2xNDR
[2] "H-0000000000000003"[1] # "h1" lid 3 2xNDR
"""


def port_infos(topology, folder):
    rdmalab.run(scenario(topology, flow(1)), fabric="infiniband", capture="h0", out=folder)
    smps = filter(None, (Datagram.directed_in(each.packet) for each in records(folder, "h0")))
    return [
        smp.data for smp in smps if smp.attribute == mad.Attribute.PortInfo and smp.is_returning
    ]


@pytest.mark.parametrize(
    ("topology", "name", "codes"),
    [
        (star(2, rate="16G"), (4, "DDR"), (2, 2, 0, 0)),
        (star(2, rate="25G"), (1, "EDR"), (1, 4, 2, 0)),
        (star(2, rate="56G"), (4, "FDR"), (2, 4, 1, 0)),
        (star(2, rate="200G"), (4, "HDR"), (2, 4, 4, 0)),
        (star(2, rate="400G"), (4, "NDR"), (2, 4, 8, 0)),
        (star(2, rate="800G"), (4, "XDR"), (2, 4, 8, 2)),
        ({"kind": "file", "text": TWO_LANES}, (2, "NDR"), (16, 4, 8, 0)),
    ],
)
def test_every_port_info_has_its_links_width_and_speed(topology, name, codes, tmp_path):
    infos = port_infos(topology, tmp_path)
    assert {(d[31], d[35] >> 4, d[62] >> 4, d[56] >> 5) for d in infos} == {codes}
    assert {(info.width, info.speed) for info in map(mad.PortInfo.unpack, infos)} == {name}
    layer = next(layer for layer in map(PortInfo, infos) if layer.lid)
    assert layer.link_speed_ext_active2 == codes[3]
    assert (layer.capability_mask & 0xC000, layer.capability_mask2 & 0x1810) == (0xC000, 0x1810)


def test_tshark_finds_no_reserved_value(tmp_path):
    assert port_infos(star(2, rate="800G"), tmp_path)
    command = [require_tool("tshark"), "-V", "-r", tmp_path / "captures" / "h0.pcapng"]
    command += ["-Y", "infiniband.mad.method != 1"]  # a Get's attribute is all zeros
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert any("LinkSpeedActive" in line and "10.0 Gbps" in line for line in lines)
    assert not {line for line in lines if "Possible Error" in line}
