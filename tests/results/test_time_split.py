"""Each part of a flow's or a job's time, against arithmetic."""

import pytest
from msgspec.structs import astuple

import rdmalab

STAR = {"kind": "star", "hosts": 4, "rate": "100Gbps", "delay": "1us"}
FLOW = {"kind": "flow", "src": "h1", "dst": "h0", "size": 4096}
RING = {"kind": "collective", "op": "allreduce", "size": "16KiB"}
# 4,096 bytes in a RoCEv2 frame: 58 of headers, and 24 of FCS, preamble and gap.
PACKET_NS = (4096 + 58 + 24) * 8 / 100


def run(workload, fabric="roce", **tables):
    scenario = {"topology": STAR, "fabric": {"profile": "ideal"}, "workload": [workload], **tables}
    return rdmalab.run(scenario, fabric=fabric)


def drop(*nth):
    return [{"kind": "drop", "link": ["h1", "s0"], "nth": list(nth)}]


def test_a_lone_flow_is_all_serialisation_and_devices():
    nic = {"send_latency": "300ns", "receive_latency": "200ns"}
    [flow] = run(FLOW, nic=nic, switch={"latency": "100ns"}).flows
    assert astuple(flow.split) == pytest.approx((flow.fct_ns - 700, 700, 0, 0, 0, 0))


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "tcp", "iwarp", "uet", "srd"])
@pytest.mark.parametrize("lost", [(1,), (1, 2)])
def test_the_wait_for_timeouts_is_recovery(fabric, lost):
    [flow] = run(FLOW | {"size": 1000}, fabric, fault=drop(*lost), tcp={"handshake": False}).flows
    assert flow.timeouts == len(lost)
    assert flow.split.recovery_ns == pytest.approx(flow.fct_ns - flow.ideal_ns, rel=0.01)
    assert sum(astuple(flow.split)) == pytest.approx(flow.fct_ns)


def test_going_back_costs_the_time_of_the_resent_packets():
    [flow] = run(FLOW | {"size": "256KiB"}, fault=drop(5)).flows
    assert flow.retransmitted and not flow.timeouts
    assert flow.split.recovery_ns == pytest.approx(flow.fct_ns - flow.ideal_ns, rel=0.01)


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
def test_an_incast_is_held_back_for_as_long_as_its_senders_ports(fabric):
    result = run(
        {"kind": "incast", "senders": 3, "size": "1MiB"}, fabric, switch={"buffer": "512KiB"}
    )
    blocked = {port.node: port.blocked_ns for port in result.congested_ports}
    for flow in result.flows:
        assert flow.split.blocked_ns == pytest.approx(blocked[flow.src], rel=0.05)
        assert flow.split.blocked_ns > flow.fct_ns / 3 and not flow.split.recovery_ns
        assert sum(astuple(flow.split)) == pytest.approx(flow.fct_ns)


def test_an_incast_that_fits_the_buffer_only_queues():
    result = run({"kind": "incast", "senders": 3, "size": "64KiB"}, "roce-lossy")
    slowest = max(result.flows, key=lambda flow: flow.fct_ns).split
    assert slowest.queueing_ns == pytest.approx(2 * 16 * PACKET_NS, rel=0.01)
    assert not slowest.blocked_ns and not slowest.recovery_ns


def test_each_step_of_a_ring_crosses_two_links_and_a_switch():
    [ring] = run(RING, switch={"latency": "500ns"}).collectives
    assert ring.split.serialisation_ns == pytest.approx(6 * 2 * (PACKET_NS + 1000), rel=0.001)
    assert ring.split.devices_ns == pytest.approx(6 * 500)
    assert ring.split.queueing_ns < 0.01 * ring.time_ns
    assert sum(astuple(ring.split)) == pytest.approx(ring.time_ns)


def test_a_ring_is_measured_at_the_rank_that_lost_a_packet():
    [ring] = run(RING, fault=drop(6), nic={"ack_timeout": "1ms"}).collectives
    assert ring.split.recovery_ns == pytest.approx(4096 * 2**8, rel=0.01)


def test_compute_is_not_blamed_on_the_fabric():
    training = {"kind": "training", "iterations": 2, "compute": "1ms", "size": "16KiB"}
    [job] = run(training | {"overlap": False}).jobs
    assert job.split.idle_ns == pytest.approx(2e6, rel=0.001)
    assert sum(astuple(job.split)) == pytest.approx(job.time_ns)


TRAINING = {"kind": "training", "iterations": 2, "compute": "60us", "size": "256KiB"}


def test_a_training_job_computes_for_its_compute_even_while_it_sends():
    [job] = run(TRAINING).jobs
    assert job.split.idle_ns / 2 < 50_000  # its NIC is also busy while the GPU computes
    assert job.gpu_split.compute_ns == pytest.approx(60_000)
    assert sum(astuple(job.gpu_split)) == pytest.approx(job.time_ns / 2)
    assert job.gpu_split.compute_ns == pytest.approx((1 - job.gpu_idle_share) * job.time_ns / 2)
    assert job.gpu_split.idle_ns < 1


def test_the_wait_for_a_straggler_is_not_blamed_on_the_fabric():
    slow = {"size": 0, "iterations": 1, "stragglers": ["h0"], "slowdown": 2}
    [job] = run(TRAINING | slow).jobs
    assert astuple(job.gpu_split) == pytest.approx((0, 0, 0, 0, 0, 45_000, 75_000))


def test_messages_under_way_do_not_hide_a_straggler_or_a_pipelines_bubble():
    [job] = run(TRAINING | {"stragglers": ["h0"], "slowdown": 1.2}).jobs
    assert job.gpu_split.idle_ns == pytest.approx(72_000 - 63_000)
    [job] = run(TRAINING | {"stages": 2, "microbatches": 4, "activation_size": "32KiB"}).jobs
    assert job.gpu_split.idle_ns == pytest.approx(60_000 * (2 - 1) / 4)
    assert sum(astuple(job.gpu_split)) == pytest.approx(job.time_ns / 2)


def test_a_timeout_that_stops_every_gpu_is_the_wait_of_each():
    once = TRAINING | {"iterations": 1, "size": "16KiB", "overlap": False, "buckets": 1}
    [clean] = run(once, switch={"latency": "500ns"}).jobs
    timer = {"ack_timeout": "1ms"}
    [job] = run(once, switch={"latency": "500ns"}, fault=drop(6), nic=timer).jobs
    assert job.gpu_split.recovery_ns == pytest.approx(4096 * 2**8, rel=0.01)
    assert job.gpu_split.devices_ns == pytest.approx(clean.gpu_split.devices_ns, rel=0.01)


def test_timeouts_that_run_side_by_side_are_not_added():
    both = RING | {"op": "broadcast", "hosts": ["h1", "h0"], "size": 8192, "queue_pairs": 2}
    [job] = run(both, fault=drop(1, 2), nic={"ack_timeout": "1ms"}).collectives
    assert job.split.recovery_ns == pytest.approx(4096 * 2**8 + 2 * PACKET_NS, rel=0.001)


def test_a_request_is_split_into_compute_its_wait_for_a_gpu_and_the_fabric():
    serve = {"kind": "inference", "hosts": 2, "requests": 2, "interval": "1ns", "prefill": "50us"}
    [job] = run(serve).jobs
    split = job.gpu_split
    assert split.compute_ns == 50_000
    assert split.idle_ns == pytest.approx((50_000 - PACKET_NS) / 2, rel=0.001)
    assert sum(astuple(split)) == pytest.approx(sum(job.times_ns) / 2)
