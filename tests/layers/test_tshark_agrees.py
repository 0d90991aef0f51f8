"""Wireshark's dissectors find, in crafted packets, the values that the layers were given."""

import json
import random
import subprocess

import pytest
from scapy.utils import wrpcap

from rdmalab.layers import (
    AETH,
    BTH,
    DETH,
    ERF,
    GRH,
    IETH,
    IPCM,
    LRH,
    MAD,
    PFC,
    RETH,
    SMP,
    AtomicAckETH,
    AtomicETH,
    ConnectReject,
    ConnectReply,
    ConnectRequest,
    DirectedRouteSMP,
    DisconnectReply,
    DisconnectRequest,
    FlowControl,
    ImmDt,
    LinearForwardingTable,
    NodeDescription,
    NodeInfo,
    PortInfo,
    ReadyToUse,
    SwitchInfo,
)
from support.crafting import CARRIERS, SMP_CARRIER, ether
from support.environment import require_tool

SAMPLES = 8


def names(prefix, pairs):
    """Our field names to tshark's. A bare name is the same there, less its underscores."""
    split = (pair.partition("=") for pair in pairs.split())
    return {ours: prefix + (theirs or ours.replace("_", "")) for ours, _, theirs in split}


MAD_NAMES = names("infiniband.mad.", "tid=transactionid attr_mod=attributemodifier")
CM_IDS = "local_id=localcommid remote_id=remotecommid"
# No flow label or packet rate: tshark 4.0 reads both a byte off.
CM_PATH = """local_lid remote_lid traffic_class=tfcclass hop_limit=hoplim sl subnet_local
    ack_timeout=localacktout"""
NAMES = {
    LRH: names("infiniband.lrh.", "vl sl dlid slid"),
    GRH: names("infiniband.grh.", "tclass flowlabel hoplmt"),
    BTH: names("infiniband.bth.", "solicited=se migreq=m pkey=p_key dqpn=destqp ackreq=a psn"),
    DETH: names("infiniband.deth.", "qkey=q_key sqpn=srcqp"),
    RETH: names("infiniband.reth.", "va rkey=r_key dmalen"),
    AtomicETH: names("infiniband.reth.", "va rkey=r_key")
    | names("infiniband.atomiceth.", "swap_add=swapdt compare=cmpdt"),
    AETH: names("infiniband.aeth.", "syndrome msn"),
    AtomicAckETH: names("infiniband.atomicacketh.", "orig_data=origremdt"),
    ImmDt: names("infiniband.", "immediate=immdt"),
    IETH: names("infiniband.", "rkey=ieth"),
    FlowControl: names("infiniband_link.", "fctbs vl fccl lpcrc"),
    PFC: names("macc.cbfc.", "enable=enbv")
    | {f"quanta{n}": f"macc.cbfc.pause_time.c{n}" for n in range(8)},
    SMP: MAD_NAMES | names("infiniband.", "status=mad.status mkey=smplid.mkey"),
    DirectedRouteSMP: MAD_NAMES
    | names("infiniband.smplid.", "mkey")
    | names("infiniband.smpdirected.", "hop_pointer hop_count dr_slid dr_dlid"),
    NodeInfo: names(
        "infiniband.nodeinfo.",
        """base_version class_version node_type num_ports system_guid=systemimageguid node_guid
        port_guid partition_cap device_id revision local_port=localportnum vendor_id""",
    ),
    SwitchInfo: names(
        "infiniband.switchinfo.",
        """linear_fdb_cap random_fdb_cap multicast_fdb_cap linear_fdb_top default_port
        default_multicast_primary_port default_multicast_not_primary_port life_time=lifetimevalue
        port_state_change optimized_sl_to_vl=optimizedsltovlmappingprogramming lids_per_port
        partition_enforcement_cap inbound_enforcement_cap outbound_enforcement_cap
        filter_raw_inbound_cap filter_raw_outbound_cap enhanced_port0=enhancedportzero""",
    ),
    PortInfo: names(
        "infiniband.portinfo.",
        """mkey=m_key gid_prefix=guid lid master_sm_lid capability_mask diag_code
        mkey_lease_period=m_keyleaseperiod local_port=localportnum link_width_enabled
        link_width_supported link_width_active link_speed_supported port_state
        physical_state=portphysicalstate link_down_default_state mkey_protect_bits=m_keyprotectbits
        lmc link_speed_active link_speed_enabled neighbor_mtu master_sm_sl vl_cap init_type
        vl_high_limit vl_arbitration_high_cap vl_arbitration_low_cap init_type_reply mtu_cap
        vl_stall_count hoq_life operational_vls partition_enforcement_inbound
        partition_enforcement_outbound filter_raw_inbound filter_raw_outbound
        mkey_violations=m_keyviolations pkey_violations=p_keyviolations
        qkey_violations=q_keyviolations guid_cap client_reregister subnet_timeout
        resp_time=resptimevalue local_phy_errors overrun_errors max_credit_hint
        link_round_trip_latency""",
    ),
    ConnectRequest: names("infiniband.cm.", "local_id=req")
    | names(
        "infiniband.cm.req.",
        """ca_guid=localcaguid qkey=localqkey qpn=localqpn responder_resources=responderres
        local_eecn initiator_depth=initdepth remote_eecn remote_cm_timeout=remoteresptout
        transport=transpsvctype flow_control=e2eflowctrl starting_psn=startpsn
        local_cm_timeout=localresptout retry_count=retrcount pkey mtu=pppmtu rdc_exists=rdcexist
        rnr_retry=rnrretrcount max_cm_retries=maxcmretr srq extended_transport=ext_transport""",
    )
    | names("infiniband.cm.req.prim_", CM_PATH)
    | {f"alt_{ours}": theirs for ours, theirs in names("infiniband.cm.req.alt_", CM_PATH).items()},
    IPCM: names("infiniband.cm.req.ip_cm.", "major_version=majv minor_version=minv sport"),
    ConnectReply: names("infiniband.cm.", "local_id=rep")
    | names(
        "infiniband.cm.rep.",
        """remote_id=remotecommid qkey=localqkey qpn=localqpn local_eecn starting_psn=startpsn
        responder_resources=respres initiator_depth=initdepth target_ack_delay=tgtackdelay
        failover=failoveracc flow_control=e2eflowctrl rnr_retry=rnrretrcount srq
        ca_guid=localcaguid""",
    ),
    ReadyToUse: names("infiniband.cm.rtu.", CM_IDS),
    ConnectReject: names(
        "infiniband.cm.rej.", f"{CM_IDS} rejected=msgrej info_length=rejinfolen reason"
    ),
    DisconnectRequest: names("infiniband.cm.dreq.", CM_IDS)
    | names("infiniband.cm.req.", "remote_qpn=remoteqpneecn"),
    DisconnectReply: names("infiniband.cm.drsp.", CM_IDS),
}
HEX_BYTES = {"infiniband.immdt", "infiniband.ieth"}


def tshark(tmp_path, packets, fields):
    path = tmp_path / "crafted.pcap"
    wrpcap(str(path), packets)
    command = [require_tool("tshark"), "-n", "-r", path, "-T", "json"]
    command += ["--disable-protocol", "rpcordma"]
    command += [f"-e{field}" for field in {*fields, "_ws.malformed"}]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    rows = [frame["_source"]["layers"] for frame in json.loads(output)]
    assert len(rows) == len(packets)
    assert not [row for row in rows if "_ws.malformed" in row]
    return rows


def number(row, field):
    text = row[field][-1]
    if field in HEX_BYTES:
        return int(text.replace(":", ""), 16)
    return {"True": 1, "False": 0}[text] if text.isalpha() else int(text, 0)


def assert_agrees_on_random_values(tmp_path, templates, fixed=()):
    generator = random.Random(1)
    packets, expected = [], []
    for template in templates * SAMPLES:
        packet, values = template.copy(), {}
        for layer in packet.iterpayloads():
            for ours, theirs in NAMES.get(type(layer), {}).items():
                if type(layer) not in fixed:
                    field = layer.get_field(ours)
                    value = generator.getrandbits(getattr(field, "size", None) or 8 * field.sz)
                    layer.setfieldval(ours, value)
                    values[theirs] = value
        packets.append(packet)
        expected.append(values)
    rows = tshark(tmp_path, packets, {field for values in expected for field in values})
    for packet, values, row in zip(packets, expected, rows, strict=True):
        assert {field: number(row, field) for field in values} == values, packet.summary()


# No RD or XRC: tshark 4.0 reads the first as a vendor's transport and does not know the second.
TRANSPORTS = [
    BTH(opcode="RC_WRITE_ONLY_IMMEDIATE") / RETH() / ImmDt() / b"abcde",
    BTH(opcode="RC_SEND_ONLY_INVALIDATE") / IETH() / b"abcde",
    BTH(opcode="RC_COMPARE_SWAP") / AtomicETH(),
    BTH(opcode="RC_ATOMIC_ACKNOWLEDGE") / AETH() / AtomicAckETH(),
    BTH(opcode="UD_SEND_ONLY") / DETH() / b"abcde",
]


@pytest.mark.parametrize(
    "carriers",
    [["ipv4", "ipv6", "ipv4-vlan", "ipv6-vlan", "rocev1"], ["infiniband", "infiniband-global"]],
    ids=["ethernet", "infiniband"],
)
def test_transport_headers(tmp_path, carriers):
    templates = [CARRIERS[name] / transport for name in carriers for transport in TRANSPORTS]
    assert_agrees_on_random_values(tmp_path, templates)


def test_smps_and_their_attributes(tmp_path):
    templates = [
        ERF() / SMP_CARRIER / smp(method="GetResp") / attribute()
        for smp in (SMP, DirectedRouteSMP)
        for attribute in (NodeInfo, SwitchInfo, PortInfo)
    ]
    assert_agrees_on_random_values(tmp_path, templates, fixed=(LRH, BTH, DETH))


def test_connection_management(tmp_path):
    carrier = ERF() / LRH() / BTH(opcode="UD_SEND_ONLY", dqpn=1) / DETH() / MAD()
    others = ConnectReply, ReadyToUse, ConnectReject, DisconnectRequest, DisconnectReply
    templates = [carrier / ConnectRequest() / IPCM(), *(carrier / layer() for layer in others)]
    assert_agrees_on_random_values(tmp_path, templates, fixed=(LRH, BTH, DETH))


def test_flow_control_packets(tmp_path):
    assert_agrees_on_random_values(tmp_path, [ERF() / FlowControl(), ERF() / FlowControl(op=1)])


def test_no_block_count_makes_a_flow_control_packet_malformed(tmp_path):
    field = "infiniband_link.fctbs"
    rows = tshark(tmp_path, [ERF() / FlowControl(fctbs=n, vl=n) for n in range(16)], [field])
    assert [number(row, field) for row in rows] == [*range(16)]


def test_pause_frames(tmp_path):
    assert_agrees_on_random_values(tmp_path, [ether(dst="01:80:c2:00:00:01") / PFC()])


def test_derived_fields_and_crc_positions(tmp_path):
    packet = ERF() / LRH(vcrc=0x1234) / GRH() / BTH(icrc=0x56789ABC, dqpn=9) / b"abcde"
    expected = {
        "infiniband.lrh.lnh": 3,
        "infiniband.lrh.pktlen": 18,
        "infiniband.grh.paylen": 24,
        "infiniband.grh.nxthdr": 0x1B,
        "infiniband.bth.padcnt": 3,
        "infiniband.invariant.crc": 0x56789ABC,
        "infiniband.variant.crc": 0x1234,
    }
    [row] = tshark(tmp_path, [packet], expected)
    assert {field: number(row, field) for field in expected} == expected


def test_paths_descriptions_and_forwarding_tables(tmp_path):
    smp = DirectedRouteSMP(returning=1, status=0x1C, initial_path=[0, 1, 3], return_path=[0, 5, 6])
    fields = status, initial, back, text, ports = [
        "infiniband.smpdirected.smpstatus",
        "infiniband.smpdirected.initialpath",
        "infiniband.smpdirected.returnpath",
        "infiniband.nodedescription.nodestring",
        "infiniband.linearforwardingtable.port",
    ]
    attributes = NodeDescription(description="leaf0"), LinearForwardingTable(ports=[*range(64)])
    packets = [ERF() / SMP_CARRIER / smp / attribute for attribute in attributes]
    description, table = tshark(tmp_path, packets, fields)
    assert number(description, status) == 0x801C
    assert description[initial][0].replace(":", "") == "000103".ljust(128, "0")
    assert description[back][0].replace(":", "") == "000506".ljust(128, "0")
    assert description[text] == ["leaf0"]
    assert [int(port, 0) for port in table[ports]] == [*range(64)]
