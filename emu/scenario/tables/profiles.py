"""Devices and hosts, from published measurements. docs/model/hosts.md gives each source."""

from dataclasses import dataclass
from typing import Literal

from protocols.clock import NANOSECOND

ProfileName = Literal["cluster-2025", "connectx-7", "cluster-2015", "ideal", "edr", "hdr", "ndr"]
GpuName = Literal["v100", "a100", "h100"]

_CABLE_NS = 50  # assumed: 10 m
_GBPS = 10**9


@dataclass(frozen=True)
class Generation:
    """The hosts that were built with one generation of InfiniBand, or its RoCE peer."""

    link_rate: int  # only to tell which generation a scenario's links belong to
    pcie_rate: int  # 16 lanes, less headers and link-layer traffic (Neugebauer et al., 2018)
    gpu: GpuName
    nvlink_rate: int  # each way: 6, 12 or 18 links of 25 GB/s


GENERATIONS: dict[ProfileName, Generation] = {
    "edr": Generation(100 * _GBPS, 104 * _GBPS, "v100", 1200 * _GBPS),
    "hdr": Generation(200 * _GBPS, 208 * _GBPS, "a100", 2400 * _GBPS),
    "ndr": Generation(400 * _GBPS, 416 * _GBPS, "h100", 3600 * _GBPS),
}


@dataclass(frozen=True)
class DeviceProfile:
    switch_latency: int
    nic_latency: int  # between host and NIC, each way
    cut_through: bool
    match_latency: int = 0  # what a message that uses a posted receive takes beyond a WRITE


def device_profile(name: ProfileName, infiniband: bool) -> DeviceProfile:
    match name:
        case "ideal":
            return DeviceProfile(0, 0, cut_through=False)
        case "cluster-2025":
            return _cluster_2025(infiniband)
        case "connectx-7" | "ndr":
            return _connectx_7(infiniband)
        case "edr":
            return _through_one_switch(1080, infiniband)
        case "hdr":
            return _through_one_switch(990, infiniband)
        case "cluster-2015":
            return _cluster_2015()


def cpu_per_request(name: ProfileName) -> int:
    """To post one and reap its completion: one core's ib_write_bw did 4.68 million a second."""
    return 0 if name == "ideal" else 214 * NANOSECOND


def _cluster_2025(infiniband: bool) -> DeviceProfile:
    """64 B one way: Zhao et al., ISCA 2025, table 5.

    The hosts are fitted on InfiniBand alone, so that RoCE within a leaf is left to be predicted.
    """
    infiniband_in_leaf, infiniband_across, roce_across = 2800, 3700, 5600
    switch = (infiniband_across - infiniband_in_leaf) // 2 - _CABLE_NS
    hosts = infiniband_in_leaf - switch - 2 * _CABLE_NS
    if not infiniband:
        switch = (roce_across - hosts - 4 * _CABLE_NS) // 3
    return DeviceProfile(switch * NANOSECOND, hosts // 2 * NANOSECOND, cut_through=True)


def _connectx_7(infiniband: bool) -> DeviceProfile:
    """ib_write_lat of 2 B, taken to be over one cable. It says nothing of switches."""
    hosts = 1470 - _CABLE_NS
    switch_latency = _cluster_2025(infiniband).switch_latency
    return DeviceProfile(switch_latency, hosts // 2 * NANOSECOND, cut_through=True)


def _through_one_switch(one_way_ns: int, infiniband: bool) -> DeviceProfile:
    """1 B on HAICGU (EDR) or Leonardo (HDR), from De Sensi et al.'s published runs.

    Two more switches cost Leonardo 390 ns, and HAICGU's Ethernet switch costs 790 ns over its EDR.
    """
    switch = 390 // 2 - _CABLE_NS
    hosts = one_way_ns - switch - 2 * _CABLE_NS
    switch += 0 if infiniband else 790
    return DeviceProfile(switch * NANOSECOND, hosts // 2 * NANOSECOND, cut_through=True)


def _cluster_2015() -> DeviceProfile:
    """2 KB at 40 Gb/s through one switch: Zhu et al., SIGCOMM 2015."""
    write, send, on_the_wire = 1700, 2800, 420
    switch = 500  # assumed, since only the sum was measured
    hosts = write - on_the_wire - switch - 2 * _CABLE_NS
    return DeviceProfile(
        switch * NANOSECOND,
        hosts // 2 * NANOSECOND,
        cut_through=True,
        match_latency=(send - write) * NANOSECOND,
    )
