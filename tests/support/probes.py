"""For each key of the reference, a tiny run in which it should matter, and a value to try.

A stage is a set of overrides of BASE. Each is tried on every fabric, so it holds the keys of all.
"""

from pathlib import Path
from typing import NamedTuple

from support.configs import NIC, as_text, config, sonic
from support.scenarios import drop, flow, incast, leaf_spine, scenario, star

DATA = Path(__file__).parents[1] / "data" / "keys"
BASE = scenario(star(4), flow("20KB"), fabric={"bringup": "direct"}, telemetry={"sample": False})


class Probe(NamedTuple):
    name: str  # of its stage
    stage: dict
    key: str
    value: object  # or a tuple of values, where each fabric already has one of them


PROBES = []


def probe(name, stage, values, under=""):
    PROBES.extend(Probe(name, stage, under + key, value) for key, value in values.items())


def shape(kind, **keys):
    return {"topology": {"kind": kind, **keys}, "workload": [EACH_TO_NEXT]}


def work(*tables):
    return {"workload": list(tables)}


def faults(*tables):
    return {"fault": list(tables), "fabric.bringup": "auto"}


def cable(near, far, **keys):
    return {"between": [near, far], **keys}


EACH_TO_NEXT = {"kind": "permutation", "shift": 1, "size": 100}
TWO_PATHS = {"topology": leaf_spine(2, 2, 1)} | work(flow("20KB", count=4))
RAILS = {"topology": {"kind": "rail", "hosts": 2, "rails": 2, "spines": 1}}
# Three hosts send to one, through buffers small enough to mark, pause, trim and stall.
JAM = work(incast(3, "120KB")) | {
    "switch.buffer": "300KB",
    "credits.blocks": 300,
    "ecn.kmin": "4KB",
    "ecn.kmax": "60KB",
    "tcp.handshake": False,
    "nic.ack_timeout": "100us",
}
LONG_JAM = JAM | work(incast(3, "300KB"))
# Its last packet is lost, which only a timer can find.
TAIL_LOSS = work(flow(100)) | {"fault": [drop("h0", "s0", nth=[1, 2])], "tcp.handshake": False}
GAP = work(flow("40KB")) | {"fault": [drop("h0", "s0", nth=[3])]}
# Unlike the others, h0's and h1's links are short and slow.
MIXED = {"topology.override": [cable("h[01]", "s0", rate="25Gbps", delay="100ns")]}

probe("plain", {}, {"format": 2, "seed": 2})

# [topology]
probe("plain", {}, {"rate": "25Gbps", "delay": "2us", "uplink_rate": "1Gbps"}, "topology.")
probe("plain", {}, {"topology.override": [cable("h0", "s0", rate="1Gbps")]})
probe("two paths", TWO_PATHS, {"topology.uplink_rate": "1Gbps"})
probe(
    "override",
    {"topology.override": [cable("h0", "s0", rate="1Gbps")]},
    {"between": ["h2", "s0"], "rate": "2Gbps", "delay": "2us"},
    "topology.override.0.",
)
for kind, keys, others in [
    ("star", {"hosts": 2}, {}),
    ("leaf-spine", {"leaves": 2, "spines": 1, "hosts_per_leaf": 1}, {}),
    ("fat-tree", {"k": 2}, {"k": 4}),
    ("ring", {"switches": 3, "hosts_per_switch": 1}, {}),
    ("rail", {"hosts": 2, "rails": 1, "spines": 1, "hosts_per_leaf": 1}, {}),
]:
    larger = {key: value + 1 for key, value in keys.items()}
    probe(kind, shape(kind, **keys), larger | others, "topology.")
OF_RADIX = {"radix": 4, "oversubscription": 3}
probe("radix", shape("rail", hosts=6, rails=1, radix=6), OF_RADIX, "topology.")
probe("rails", RAILS, {"topology.oversubscription": 3})
probe(
    "custom",
    shape(
        "custom",
        hosts=["h0", "h1"],
        switches=["a", "b"],
        links=[cable("h0", "a"), ["h1", "b"], ["a", "b"]],
    ),
    {
        "hosts": ["h1", "h0"],
        "switches": ["b", "a"],
        "links": [["h0", "a"], ["h1", "a"], ["a", "b"]],
        "links.0.between": ["h0", "b"],
        "links.0.rate": "1Gbps",
        "links.0.delay": "2us",
        "notes": ["a note"],
    },
    "topology.",
)
OWN_CABLE = [cable("a", "b", rate="1Gbps", delay="1us")]
probe(
    "own cable",
    shape("custom", hosts=["a", "b"], links=OWN_CABLE),
    {"rate": "2Gbps", "delay": "2us"},
    "topology.",
)
HPCC = "3 1 2\n2\n0 2 40Gbps 0.003ms 0\n1 2 10Gbps 0.001ms 0\n"
probe(
    "HPCC's file",
    shape("file", text=HPCC),
    {
        "path": DATA / "hpcc_topology.txt",
        "text": HPCC.replace("10G", "20G"),
        "file_rates": False,
        "file_delays": False,
        "group_adapters": True,
        "rate": "1Gbps",
        "delay": "9us",
    },
    "topology.",
)
ADAPTERS = """Switch 3 "S-00000000000000a0" # "leaf"
[1] "H-0000000000000010"[1] # "alpha mlx5_0" 4xEDR
[2] "H-0000000000000020"[1] # "alpha mlx5_1" 4xEDR
[3] "H-0000000000000030"[1] # "beta mlx5_0" 4xEDR
"""
probe("ibnetdiscover", shape("file", text=ADAPTERS), {"topology.group_adapters": True})
probe(
    "Mininet",
    shape("mininet", path=DATA / "shapes.py", **{"class": "One"}),
    {"path": DATA / "other_shapes.py", "class": "Two", "args": {"delay": "2us"}},
    "topology.",
)

# [fabric], [nic] and [switch]
probe(
    "plain",
    {},
    {"mtu": 1024, "profile": "connectx-7", "bringup": "packets", "ip_version": 6, "vlan": 5},
    "fabric.",
)
RING = {"topology": {"kind": "ring", "switches": 5}, "fabric.routing": "updn"}
RING |= work(EACH_TO_NEXT | {"shift": 2})
probe("ring of 5", RING, {"fabric.routing": "minhop", "fabric.roots": ["s3"]})
probe(
    "plain",
    {},
    {"ack_every": 4, "window": 1, "first_psn": 7, "first_qp": 7, "cpu_per_request": "1us"}
    | {"send_latency": "20us", "receive_latency": "1us"},
    "nic.",
)
OF_BUS = {"qp_message_rate": 10**5, "nic_message_rate": 10**5, "pcie_rate": "1Gbps"}
OF_BUS |= {"pcie_latency": "900us", "inline": 9000}
TWO_MESSAGES = work(flow(8000, message_size=4000))
probe("two messages", TWO_MESSAGES, OF_BUS, "host.")
AFTER_HANDSHAKE = work(flow(8000, message_size=4000, start="200us"))
probe("a host model", AFTER_HANDSHAKE | {"fabric.profile": "ndr"}, OF_BUS, "host.")
probe("tail loss", TAIL_LOSS, {"nic.ack_timeout": "20ms", "nic.retry_count": 0})
probe("tail loss", TAIL_LOSS, {"nic.timers": "perftest", "nic.stretch_timeouts": False})
probe("own RTO", TAIL_LOSS | {"tcp.min_rto": "1ms"}, {"nic.ack_timeout": "20ms"})
probe("gap", GAP, {"nic.recovery": "go-back-0"})
probe("reads", work(flow(400, op="read", message_size=100)), {"nic.max_reads": 1})
probe("plain", {}, {"nic.max_reads": 1})
PROGRAMS = work(
    {"kind": "program", "path": DATA / "programs.py", "host": "h0", "function": "client"},
    {"kind": "program", "path": DATA / "programs.py", "host": "h1", "function": "server"},
) | {"workload.1.args": {"wait_us": 30}}
OF_RECEIVES = {"rnr_retry": 0, "rnr_timer": "10us", "match_latency": "1us"}
probe("programs", PROGRAMS, OF_RECEIVES, "nic.")
probe("sends", work(flow(100, op="send")), OF_RECEIVES, "nic.")
probe("plain", {}, {"switch.cut_through": True, "switch.latency": "1us"})
probe("two paths", TWO_PATHS, {"switch.hash_seed": (1, 2, 3)})
probe("no switch", shape("custom", hosts=["a", "b"], links=[["a", "b"]]), {"switch.latency": "1us"})
probe("no trimming", JAM | {"uet.trimming": False}, {"switch.buffer": "175KB"})
probe("jam", JAM, {"switch.lossy_alpha": 0.05})
probe("lossy jam", JAM | {"pfc.priorities": [0]}, {"switch.lossy_alpha": 0.05})

# [credits] and [subnet]
probe("plain", {}, {"credits.blocks": 70, "credits.per_link": True})
probe("jam", JAM, {"credits.block_size": 256})
TWO_CLASSES = JAM | work(incast(["h1"], "80KB", priority=1), incast(["h2", "h3"], "80KB"))
TWO_CLASSES |= {"switch.buffer": "500KB"}
probe("two classes", TWO_CLASSES, {"credits.lanes": 1, "subnet.sl_to_vl": [0]})
FAR_JAM = work(incast(3, "200KB")) | MIXED | {"topology.delay": "20us", "credits.blocks": 200}
probe("far jam", FAR_JAM, {"credits.per_link": False})
ENTRY = [{"lane": 1, "weight": 255}]
probe("two classes", TWO_CLASSES, {"high": ENTRY, "low": ENTRY, "high_limit": 4}, "subnet.")
for table in ("high", "low"):
    entries = [{"lane": 0, "weight": 64}, {"lane": 1, "weight": 64}]
    stage = TWO_CLASSES | {f"subnet.{table}": entries}
    probe(table, stage, {"lane": 1, "weight": 255}, f"subnet.{table}.0.")
BOTH_TABLES = TWO_CLASSES | {"subnet.high": ENTRY, "subnet.low": [{"lane": 0, "weight": 64}]}
probe("both tables", BOTH_TABLES, {"subnet.high_limit": 255})
PARTITION = [{"pkey": 5, "full": ["h0"], "limited": ["h1"]}]
SMALL_MTU = [{"link": ["h0", "s0"], "mtu": 1024}]
probe("plain", {}, {"partition": PARTITION, "link_mtu": SMALL_MTU}, "subnet.")
probe("by packets", {"fabric.bringup": "packets"}, {"subnet.path_records": True})
probe(
    "partition",
    {"subnet.partition": PARTITION},
    {"0.pkey": 6, "0.full": ["h2"], "0.limited": ["h2"]},
    "subnet.partition.",
)
probe("partition", {"subnet.partition": PARTITION}, {"subnet.manager": "opensm"})
SMALL_LINK = {"subnet.link_mtu": SMALL_MTU} | work(flow(2000))
probe("small MTU", SMALL_LINK, {"link": ["h2", "s0"], "mtu": 2048}, "subnet.link_mtu.0.")

# [pfc], [ecn] and [[policy]]
probe("jam", JAM, {"pfc.enabled": (True, False), "ecn.enabled": (True, False)})
probe("jam", JAM, {"priorities": [0], "headroom": "5KB", "alpha": 0.02}, "pfc.")
probe("jam", JAM, {"pfc.xon_offset": "1KB", "pfc.quanta": 16})
probe("jam", JAM, {"ecn.kmin": "30KB", "ecn.kmax": "10KB", "ecn.pmax": 1})
probe("plain", {}, {"pfc.per_link": True, "ecn.per_link": True})
probe("mixed jam", JAM | MIXED, {"pfc.per_link": False})
SLOW_LAST_HOP = JAM | {"topology.override": [cable("h0", "s0", rate="25Gbps")]}
probe("slow last hop", SLOW_LAST_HOP, {"ecn.per_link": True})
DCTCP = JAM | {"tcp.congestion": "dctcp"}
probe("dctcp", DCTCP, {"ecn.kmin": "30KB", "ecn.kmax": "10KB", "ecn.pmax": 1, "tcp.dctcp_gain": 1})
POLICY = {"policy": [{"switches": ["s0"]}]}
probe(
    "policy",
    JAM | POLICY,
    {"lossless": [0], "headroom": "5KB", "alpha": 0.02, "kmin": "30KB", "kmax": "10KB", "pmax": 1},
    "policy.0.",
)
SHARES = [{"priority": 1, "weight": 10}, {"priority": 3, "weight": 90}]
CLASSES = [{"dscp": 10, "priority": 3}]
SHARED = TWO_CLASSES | POLICY
probe("classes", SHARED, {"ets": SHARES, "classify": CLASSES}, "policy.0.")
probe("ETS", SHARED | {"policy.0.ets": SHARES}, {"priority": 2, "weight": 100}, "policy.0.ets.0.")
CLASSIFIED = SHARED | {"policy.0.classify": CLASSES}
probe("classified", CLASSIFIED, {"dscp": 9, "priority": 1}, "policy.0.classify.0.")
probe(
    "classified",
    CLASSIFIED | {"topology": leaf_spine(2, 1, 4), "policy.0.switches": ["leaf0"]},
    {"policy.0.switches": ["leaf1"]},
)
SMALL_POOL = {"BUFFER_POOL__ingress_lossless_pool__size": "100000"}
ODD_PORT = sonic(**SMALL_POOL, PORT_QOS_MAP__Ethernet4__dscp_to_tc_map=None)
CONFIGURED = JAM | {"policy": [config(ODD_PORT)]}
probe("policy", JAM | POLICY, {"policy.0.config": config(ODD_PORT)["config"]})
probe(
    "configured",
    CONFIGURED,
    {"ports": ["Ethernet0"], "config.0.text": as_text(sonic())},
    "policy.0.",
)
probe(
    "misspelt",
    JAM | {"policy": [config(sonic(**{"QUEUE__Ethernet0|3__a note": "1"}))]},
    {"policy.0.config.0.name": "mine"},
)
probe(
    "NIC",
    TWO_CLASSES | {"policy": [config(NIC.replace("state: dscp", "state: pcp"))]},
    {"policy.0.hosts": ["h0"]},
)

# The congestion controls.
FAST_DCQCN = LONG_JAM | {"dcqcn.increase_interval": "5us", "dcqcn.g": 0.5}
FAST_DCQCN |= {"dcqcn.additive_increase": "1Gbps", "ecn.pmax": 1}
probe(
    "fast DCQCN",
    FAST_DCQCN,
    {"g": 0.1, "cnp_interval": "20us", "alpha_interval": "9us", "decrease_interval": "20us"}
    | {"increase_interval": "3us", "fast_recovery_steps": 0, "additive_increase": "9Gbps"}
    | {"hyper_increase": "9Gbps", "min_rate": "50Gbps", "reaction_delay": "5us"},
    "dcqcn.",
)
probe("jam", JAM, {"dcqcn.profile": "paper"})
PAPER = FAST_DCQCN | {"dcqcn.profile": "paper"}
probe("deep cuts", FAST_DCQCN | {"dcqcn.g": 0}, {"dcqcn.shorten_gap": True})
probe("paper", PAPER, {"dcqcn.byte_counter": "8KB"})
TIMELY = JAM | {"congestion.algorithm": "timely", "becn.enabled": True}
probe(
    "timely",
    TIMELY,
    {"congestion.args": {"low_ns": 1, "high_ns": 2}, "dcqcn.g": 0.5, "dcqcn.cnp_interval": "20us"}
    | {"tcp.initial_window": 1, "tcp.congestion": "dctcp", "uet.congestion": "nscc"}
    | {"uet.target_delay": "1us", "srd.target_delay": "1us", "adaptive.target_rtt": "5us"},
)
for algorithm, table in (("nscc", "uet"), ("delay-rate", "srd")):
    stage = LONG_JAM | {"congestion.algorithm": algorithm, "ecn.enabled": True}
    probe(algorithm, stage, {"base_rtt": "2us", "target_delay": "200ns"}, f"{table}.")
SLOW_JAM = work(incast(3, "80KB")) | {"topology.rate": "2Gbps"}
probe("slow jam", SLOW_JAM, {"congestion.algorithm": "timely"})
PLUGIN = {"congestion": {"path": DATA / "plugins.py", "algorithm": "Slow"}}
probe("plug-in", PLUGIN, {"congestion.algorithm": "Narrow", "congestion.args": {"share": 0.1}})
probe("plain", {}, {"congestion.path": DATA / "slow.py"})
probe("plug-in", PLUGIN, {"congestion.all_fabrics": True})
probe("plain", {}, {"congestion.telemetry": True})
probe("two paths", TWO_PATHS, {"adaptive.routing": True})
probe("gap", GAP, {"adaptive.reorder_timeout": "5us"})
probe(
    "adaptive gap",
    GAP | {"adaptive.routing": True},
    {"adaptive.reorder_timeout": "5us", "nic.recovery": "go-back-0"},
)
probe("jam", JAM, {"adaptive.target_rtt": "5us", "adaptive.probe_interval": "1us"})
probe("jam", JAM, {"becn.enabled": True, "becn.threshold": 15})
probe(
    "BECN",
    JAM | {"becn.enabled": True},
    {"threshold": 15, "packet_size": 8000, "marking_rate": 3, "ccti_timer": "2us"}
    | {"ccti_increase": 9, "ccti_min": 20, "cct": [0, 9]},
    "becn.",
)

# [tcp], [uet] and [srd]
probe(
    "plain",
    {},
    {"initial_window": 1, "receive_window": "8KiB", "ack_every": 1, "handshake": False}
    | {"kernel_latency": "1us", "cpu_per_segment": "1us"}
    | {"cpu_per_mb_sent": "1ms", "cpu_per_mb_received": "1ms"},
    "tcp.",
)
probe("one segment at first", {"tcp.initial_window": 1}, {"tcp.ack_delay": "10us"})
probe("jam", JAM, {"tcp.congestion": "dctcp", "tcp.dctcp_gain": 1})
probe("tail loss", TAIL_LOSS, {"tcp.min_rto": "5ms", "tcp.retries": 0})
for table in ("uet", "srd"):
    probe("plain", {}, {"entropies": 1}, f"{table}.")
    probe("long jam", LONG_JAM, {"base_rtt": "2us", "target_delay": "200ns"}, f"{table}.")
    probe("tail loss", TAIL_LOSS, {"timeout": "1ms", "retry_count": 0}, f"{table}.")
probe("plain", {}, {"delivery": "ordered", "congestion": "rccc", "ack_after": 0}, "uet.")
probe("jam", JAM, {"trimming": False, "trim_above": "9KB", "kmin": 0, "kmax": "20KB"}, "uet.")
probe("no trimming", JAM | {"uet.trimming": False}, {"uet.trim_above": "9KB"})

# [failover], [run] and [telemetry]
CUT = {"kind": "link-down", "link": ["leaf0", "spine0"], "at": "1us"}
OUTAGE = TWO_PATHS | faults(CUT)
probe("outage", OUTAGE, {"detection": "1us", "computing": "5us"}, "failover.")
probe("by packets", {"fabric.bringup": "packets"}, {"detection": 0, "computing": 0}, "failover.")
THREE_PATHS = {"topology": leaf_spine(2, 3, 3)} | faults(CUT)
THREE_PATHS |= work(EACH_TO_NEXT | {"shift": 3, "count": 3, "start": "300us"})
probe("three paths", THREE_PATHS, {"failover.keep_paths": True})
STORM = {"kind": "pause-storm", "host": "h1", "until": "100us"}
STALLED = faults(STORM) | work(flow("40KB")) | {"credits.blocks": 70}
probe("stalled", STALLED, {"head_of_queue_lifetime": "10us", "pfc_watchdog": "10us"}, "failover.")
probe("stalled", STALLED, {"failover.pfc_restore": "5ms"})
probe("stalled", STALLED, {"failover.leaf_head_of_queue_lifetime": "10us"})
probe("watchdog", STALLED | {"failover.pfc_watchdog": "10us"}, {"failover.pfc_restore": "5ms"})
# Its first request is late, so the connections for the answers open in another order.
LATE_REQUEST = work({"kind": "inference", "requests": 3, "interval": "1us"}) | {
    "fault": [{"kind": "delay", "link": ["h0", "s0"], "by": "50us", "nth": [1]}],
    "tcp.handshake": False,
}
probe("late request", LATE_REQUEST, {"run.drill": True})
probe("plain", {}, {"run.drill": True, "run.fast_forward": True})
probe("tail loss", TAIL_LOSS, {"run.stall_after": "10us"})
probe("plain", {}, {"run.time_limit": "1us", "run.snap_length": 128})
probe("plain", {}, {"telemetry.sample": True, "telemetry.max_links": 1})
probe(
    "sampled",
    {"telemetry.sample": True} | work(flow("40KB", count=2)),
    {"interval": "1us", "nodes": ["h0"], "traffic_counters": True}
    | {"max_ports": 1, "max_links": 1, "max_connections": 1},
    "telemetry.",
)

# [[workload]]
probe(
    "plain",
    {},
    {"name": "mine", "size": 1, "op": "send", "start": "1us", "count": 2, "message_size": 4096}
    | {"priority": 1, "dscp": 9, "src": "h2", "dst": "h2"},
    "workload.0.",
)
probe("reads", work(flow(400, op="read", message_size=100)), {"workload.0.depth": 1})
probe("rails", RAILS, {"workload.0.rail": 1})
probe("named NICs", RAILS | work(flow(1, "h0:1", "h1:1")), {"workload.0.rail": 1})
probe("incast", work(incast(2, 100)), {"senders": 3, "dst": "h3"}, "workload.0.")
probe("permutation", work(EACH_TO_NEXT), {"workload.0.shift": 2})
probe(
    "no shift",
    work({"kind": "permutation", "size": 1, "random": True}),
    {"workload.0.random": False},
)
probe(
    "programs",
    PROGRAMS,
    {"path": DATA / "other_programs.py", "host": "h2", "function": "idle", "start": "1us"}
    | {"priority": 1, "dscp": 9},
    "workload.0.",
)
probe("programs", PROGRAMS, {"workload.1.args": {}})
probe(
    "command",
    work({"kind": "command", "host": "h0", "run": "pwd; rping -c -a h1"}),
    {"host": "h2", "run": "true", "folder": DATA, "start": "1us", "priority": 1, "dscp": 9},
    "workload.0.",
)
probe(
    "busy command",
    work({"kind": "command", "host": "h0", "run": "true | true"}),
    {"workload.0.compute_limit": "1us"},
)
OF_JOBS = {"name": "mine", "start": "1us", "priority": 1, "hosts": 3, "placement": "random"}
OF_JOBS |= {"dscp": 9, "absent": ["h1"], "gpus_per_host": 2, "queue_pairs": 2, "chunk": 256}
INSIDE = {"host_link_rate": "1Gbps", "host_link_latency": "9us"}
COLLECTIVE = {"kind": "collective", "size": "20KB", "hosts": 2}
probe(
    "collective",
    work(COLLECTIVE),
    OF_JOBS
    | INSIDE
    | {"op": "allgather", "algorithm": "tree", "size": 8, "iterations": 2, "check": True},
    "workload.0.",
)
probe("collective", work(COLLECTIVE), {"nic.cpu_per_request": "1us"})
probe("two GPUs", work(COLLECTIVE | {"gpus_per_host": 2}), INSIDE, "workload.0.")
OF_MPI = {"copy_rate": "1Gbps", "memory_rate": "1Gbps", "cache": 0, "request_latency": "9us"}
OF_MPI |= {"eager_limit": 10**6}
OF_NCCL = {"protocols": ["LL"], "channels": 1, "channel_rate": "1Gbps"}
OF_NCCL |= {f"{each}_latency": "20us" for each in ("launch", "proxy", "step", "fence")}
MPI, NCCL = (COLLECTIVE | {"algorithm": each} for each in ("mpi", "nccl"))
probe("collective", work(COLLECTIVE), OF_MPI | OF_NCCL, "host.")
probe("MPI", work(MPI | {"op": "alltoall"}) | {"host.cache": 4000}, OF_MPI, "host.")
probe("MPI's broadcast", work(MPI | {"op": "broadcast"}), {"host.blocking_eager_limit": 0})
probe("NCCL", work(NCCL | {"size": "3MB"}) | {"topology.rate": "400Gbps"}, OF_NCCL, "host.")
probe("NCCL's sends", work(NCCL | {"op": "sendrecv"}), {"host.peer_latency": "9us"})
probe("small NCCL", work(NCCL), {"workload.0.chunk": 256, "host.gpu": "v100"})
TRAINING = {
    "kind": "training",
    "size": 4096,
    "hosts": 2,
    "compute": "30us",
    "iterations": 1,
    "buckets": 2,
}
OF_GRADIENTS = {"algorithm": "tree", "buckets": 1, "overlap": False}
OF_PARTS = {"activation_size": 9000, "expert_size": 9000, "slowdown": 3}
probe(
    "training",
    work(TRAINING),
    {"iterations": 2, "compute": "9us", "size": 8, "microbatches": 2, "jitter": 1, "chunk": 256}
    | {"stragglers": ["h1"]}
    | OF_GRADIENTS
    | OF_PARTS,
    "workload.0.",
)
probe("no gradients", work(TRAINING | {"size": 0}), OF_GRADIENTS, "workload.0.")
PARALLEL = {"hosts": 4, "stages": 2, "experts": 2, "activation_size": 8, "expert_size": 8}
probe(
    "parallel training",
    work(TRAINING | PARALLEL | {"stragglers": ["h1"]}),
    OF_PARTS | {"experts": 1},
    "workload.0.",
)
probe("pipeline", work(TRAINING | {"activation_size": 8}), {"workload.0.stages": 2})
probe("tensor", work(TRAINING | {"hosts": 4}), {"workload.0.tp": 2})
LLM = {"kind": "llm", "layers": 2, "hidden": 8, "ffn": 16, "vocabulary": 16, "sequence": 8}
LLM |= {"tflops": 0.01}
OF_EXPERTS = {"active_experts": 2, "shared_experts": 1, "expert_ffn": 4, "dense_layers": 1}
probe(
    "llm",
    work(LLM),
    {"model": "llama-3-8b", "layers": 1, "hidden": 4, "ffn": 8, "vocabulary": 8, "heads": 2}
    | {"experts": 2, "tp": 2, "pp": 2, "dp": 2, "sharding": "full", "sequence": 4}
    | {"microbatch_size": 2, "microbatches": 2, "iterations": 2, "tflops": 0.02}
    | {"efficiency": 1, "gradient_bytes": 4, "algorithm": "tree", "buckets": 1, "overlap": False}
    | OF_EXPERTS,
    "workload.0.",
)
probe("experts", work(LLM | {"experts": 2}), OF_EXPERTS | {"ep": 2}, "workload.0.")
probe("heads", work(LLM | {"heads": 4, "kv_heads": 2}), {"heads": 2, "kv_heads": 1}, "workload.0.")
TRACE = {"kind": "trace", "path": DATA / "trace"}
probe("trace", work(TRACE), {"path": DATA / "other_trace", "algorithm": "tree"}, "workload.0.")
INFERENCE = {"kind": "inference", "requests": 3, "interval": "5us"}
probe(
    "inference",
    work(INFERENCE | {"cache_size": 8}),
    {"requests": 2, "interval": "9us", "clients": 2, "decoders": 1, "request_size": 8}
    | {"response_size": 8, "cache_size": 9000, "prefill": "1us", "decode": "1us", "chunk": 256},
    "workload.0.",
)
probe(
    "decoders", work(INFERENCE | {"cache_size": 8, "decoders": 1}), {"workload.0.cache_size": 9000}
)
POISSON = {"kind": "poisson", "load": 0.01, "duration": "20us"}
probe(
    "Poisson",
    work(POISSON | {"size": 2000}),
    {"name": "mine", "op": "send", "start": "1us", "priority": 1, "load": 0.02, "duration": "40us"}
    | {"src": ["h0", "h1"], "dst": ["h0", "h1"], "size": 1000, "dscp": 9},
    "workload.0.",
)
probe("CDF", work(POISSON | {"cdf": [[0, 0], [4000, 1]]}), {"workload.0.cdf": [[0, 0], [3000, 1]]})
probe(
    "CDF file",
    work(POISSON | {"path": DATA / "sizes.txt"}),
    {"workload.0.path": DATA / "other_sizes.txt"},
)
LISTED = {"kind": "file", "text": "1\n0 1 3 100 5000 0\n"}
probe("flow file", work(LISTED), {"workload.0.text": "1\n0 2 3 100 5000 0\n"})
probe(
    "file of packets",
    work(LISTED | {"text": "1\n1 0 3 5 0.000001 1"}),
    {"packet_size": 4000, "start_unit": "ms"}
    | {"columns": ["dst", "src", "priority", "packets", "start", "ignored"]},
    "workload.0.",
)
REPLAY = work(
    {"kind": "replay", "src": "h0", "dst": "h1", "messages": [{"size": 9000, "count": 2}]}
)
probe(
    "replay",
    REPLAY,
    {"name": "mine", "src": "h2", "dst": "h2", "start": "1us", "priority": 1, "dscp": 9}
    | {"messages": [{"size": 1}], "messages.0.op": "read", "messages.0.size": 1}
    | {"messages.0.count": 3, "messages.0.depth": 1, "messages.0.gap": "900us"},
    "workload.0.",
)
ELSEWHERE = TWO_CLASSES | work(incast(3, "120KB"), {"kind": "elsewhere"})
probe(
    "elsewhere",
    ELSEWHERE | {"fabric.bringup": "packets"},
    {"start": "1ms", "priority": 1},
    "workload.1.",
)

# [[fault]]
FIXED = {"nic.first_psn": 0, "nic.first_qp": 2, "tcp.handshake": False}
LATE = {"kind": "delay", "link": ["h0", "s0"], "by": "1us"}
probe(
    "late",
    FIXED | {"fault": [LATE]},
    {"link": ["h1", "s0"], "match": "ack", "opcode": "WRITE_LAST", "qp": [9], "psn": [1]}
    | {"attempt": [2], "nth": [1], "every": 2, "probability": 0.5, "bit_error_rate": 2e-5}
    | {"at": "1us", "until": "1us", "by": "2us"},
    "fault.0.",
)
probe("all late", FIXED | {"fault": [LATE | {"match": "any"}]}, {"fault.0.both_ways": True})
for message, other in (("smp", "flow"), ("flow", "smp")):
    stage = faults({"kind": "withhold", "message": message})
    probe(f"no {message}", stage, {"message": other, "nth": [99]}, "fault.0.")
NO_SMP = faults({"kind": "withhold", "message": "smp"})
probe("no smp", NO_SMP, {"fault.0.attribute": "LinearForwardingTable"})
probe("outage", OUTAGE, {"at": "2us", "until": "50us", "link": ["leaf0", "spine1"]}, "fault.0.")
FLAPPING = TWO_PATHS | faults(CUT | {"until": "20us", "period": "50us", "count": 2})
probe("flapping", FLAPPING, {"period": "60us", "count": 1}, "fault.0.")
DEAD_SWITCH = TWO_PATHS | faults({"kind": "switch-down", "switch": "spine0"})
probe("dead switch", DEAD_SWITCH, {"fault.0.switch": "spine1"})
DEGRADED = faults({"kind": "link-degraded", "link": ["h0", "s0"], "rate": "50Gbps"})
probe("degraded", DEGRADED, {"link": ["h2", "s0"], "rate": "1Gbps", "delay": "2us"}, "fault.0.")
probe("stalled", STALLED, {"host": "h2", "priorities": [0]}, "fault.0.")
SLOW = RAILS | faults({"kind": "slow-receiver", "host": "h1", "rate": "10Gbps"})
probe("slow", SLOW, {"rail": 1, "rate": "5Gbps"}, "fault.0.")
