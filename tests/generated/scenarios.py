"""Makes a tiny scenario from a seed. A new feature is a line in one of the tables here."""

from pathlib import Path
from random import Random

from emu.scenario.presets import FABRICS
from emu.scenario.tables.jobs import ALGORITHMS
from emu.scenario.tables.topology import read_topology
from emu.scenario.traces.graph import COMPUTE, RECEIVE, SEND, Node, RankTrace, join_ranks, pack
from support.configs import CUMULUS, NIC, config, sonic

PLUGINS = str(Path(__file__).with_name("plugins.py"))
DUMBBELL = str(Path(__file__).with_name("dumbbell.py"))

EVERY = tuple(FABRICS)
INFINIBAND = ("infiniband",)
ETHERNET = tuple(name for name in EVERY if name not in INFINIBAND)
RC = tuple(name for name in EVERY if FABRICS[name].transport == "rc")
ROCE = tuple(name for name in RC if name in ETHERNET)
TCP = ("tcp", "iwarp")
SPRAYED = ("uet", "srd")

RATES = ("10Gbps", "25Gbps", "56Gbps", "100Gbps", "200Gbps", "400Gbps", "800Gbps")
DELAYS = ("0ns", "5ns", "50ns", "333ns", "1us", "5us")


class Draw(Random):
    """Random choices, and what the scenario holds so far."""

    def __init__(self, seed):
        super().__init__(seed)
        self.fabric = EVERY[seed % len(EVERY)]
        self.mtu = self.pick(256, 1024, 1024, 2048, 4096, 4096)
        self.graph = None
        self.talkers = []  # the hosts that workloads name

    def pick(self, *values):
        return self.choice(values)

    def some(self, share=0.35, **keys):
        """Each of the keys, or not. A tuple offers values to choose from."""
        return {
            key: self.choice(value) if isinstance(value, tuple) else value
            for key, value in keys.items()
            if self.random() < share
        }

    def row(self, table):
        """The name and maker of one of the table's rows that suit this fabric."""
        names = [name for name, (_, fabrics, _) in table.items() if self.fabric in fabrics]
        (name,) = self.choices(names, [table[name][0] for name in names])
        return name, table[name][2]

    def size(self, packets, least=0):
        """Up to that many packets' worth, and often at a packet's edge."""
        edge = self.mtu * self.randint(1, packets) + self.pick(-1, 0, 0, 1)
        anywhere = self.randint(1, self.mtu * packets)
        return self.pick(edge, edge, anywhere, anywhere, anywhere, self.pick(least, 1, 3, 64))

    def time(self):
        return self.pick(0, self.randint(1, 8), self.randint(1, 8), self.randint(1, 60))

    def span(self):
        at = self.time()
        until = at + self.pick(1, 5, 30, 250, 1500)
        return {"at": f"{at}us", **self.some(0.6, until=f"{until}us")}

    def hosts(self, least, most):
        count = self.randint(least, min(most, len(self.graph.hosts)))
        hosts = self.sample(self.graph.hosts, count)
        self.talkers += hosts
        return hosts

    def host(self):
        return self.choice(self.talkers or self.graph.hosts)

    def cable(self):
        """From and to, and most often near the traffic."""
        end = self.choice(self.graph.ends(self.host()))
        while self.graph.is_switch(switch := self.graph.peer_of(end).node) and self.random() < 0.45:
            end = self.choice(self.graph.ends(switch))
        return self.sample([end, self.graph.peer_of(end)], 2)

    def link(self):
        return [str(end) for end in self.cable()]

    def switches(self):
        return self.sample(self.graph.switches, self.randint(1, len(self.graph.switches)))


def generate(seed):
    draw = Draw(seed)
    document = {"seed": draw.randrange(2**63), "fabric": {"kind": draw.fabric, "mtu": draw.mtu}}
    document["topology"] = _topology(draw)
    document["workload"] = _tables(draw, WORKLOADS, draw.pick(1, 1, 1, 2, 2, 3))
    for fabrics, make in MECHANISMS:
        if draw.fabric in fabrics and draw.random() < 0.22:
            for name, keys in make(draw).items():
                document[name] = keys if isinstance(keys, list) else document.get(name, {}) | keys
    if "routing" in document.get("adaptive", {}):  # its paths must all have one MTU
        document.get("subnet", {}).pop("link_mtu", None)
    document["fault"] = _apart(_tables(draw, FAULTS, draw.pick(0, 0, 1, 1, 1, 2, 2, 3)))
    if any(each["kind"] == "withhold" for each in document["fault"]):
        document["fabric"]["bringup"] = "packets"
    if any(each["kind"] == "pause-storm" and "until" not in each for each in document["fault"]):
        # Its pause frames would fill the captures for a whole second.
        document["run"] = {"stall_after": "20ms"} | document.get("run", {})
    if draw.random() < 0.08:
        document["workload"] += _tables(draw, RECORDED_WORKLOADS, 1)
    if draw.random() < 0.15:
        document["run"] = document.get("run", {}) | {"fast_forward": True}
    return {name: value for name, value in document.items() if value not in ({}, [])}


def _tables(draw, table, count):
    tables = []
    for _ in range(count):
        kind, make = draw.row(table)
        made = make(draw)
        tables += [{"kind": kind, **keys} for keys in (made if isinstance(made, list) else [made])]
    return tables


def _apart(faults):
    """A host or a cable can be impaired in only one way at a time."""
    places = {}
    for index, fault in enumerate(faults):
        cable = fault["kind"] == "link-degraded" and min(fault["link"])
        places.setdefault(fault.get("host") or cable or index, fault)
    return list(places.values())


# Topologies


def _topology(draw):
    kind, make = draw.row(TOPOLOGIES)
    table = {"kind": kind, **make(draw), **draw.some(0.5, rate=RATES, delay=DELAYS)}
    graph = read_topology(table)[1]
    if len(graph.switches) > 1:
        table |= draw.some(0.25, uplink_rate=RATES)
    if draw.random() < 0.25:
        table["override"] = [
            {"between": list(map(str, link)), "rate": draw.choice(RATES), **draw.some(delay=DELAYS)}
            for link in draw.choices(graph.links, k=draw.randint(1, 3))
        ]
    draw.graph = read_topology(table)[1]
    return table


def _random_graph(draw, hosts, switches):
    """A tree of switches with a few more cables, which may run in parallel or close a loop."""
    links = [[host, draw.choice(switches)] for host in hosts]
    links += [[switch, draw.choice(switches[:at])] for at, switch in enumerate(switches) if at]
    return links + [draw.sample(switches, 2) for _ in range(draw.randint(0, 2)) if switches[1:]]


def _custom(draw):
    if draw.random() < 0.15:
        return {"hosts": ["a", "b"], "links": [["a", "b"]]}
    hosts, switches = list("abcde")[: draw.randint(2, 5)], list("wxyz")[: draw.randint(1, 4)]
    return {"hosts": hosts, "switches": switches, "links": _random_graph(draw, hosts, switches)}


def _hpcc_file(draw):
    hosts = range(draw.randint(2, 5))
    switches = range(len(hosts), len(hosts) + draw.randint(1, 3))
    links = _random_graph(draw, hosts, switches)
    lines = [f"{switches.stop} {len(switches)} {len(links)}", " ".join(map(str, switches))]
    lines += [f"{a} {b} {draw.choice(RATES)} {draw.choice(DELAYS[1:])} 0" for a, b in links]
    return {"text": "\n".join(lines) + "\n"}


def _counts(**ranges):
    return lambda draw: {key: draw.randint(*limits) for key, limits in ranges.items()}


def _rail(draw):
    if draw.random() < 0.3:
        return _counts(hosts=(2, 6), rails=(1, 2), radix=(4, 5), oversubscription=(1, 2))(draw)
    return _counts(hosts=(2, 4), rails=(1, 2), spines=(1, 2), hosts_per_leaf=(2, 2))(draw)


# A row is a weight, the fabrics that it suits, and what makes its keys.
TOPOLOGIES = {
    "star": (5, EVERY, _counts(hosts=(2, 6))),
    "leaf-spine": (6, EVERY, _counts(leaves=(2, 3), spines=(1, 3), hosts_per_leaf=(1, 2))),
    "fat-tree": (1, EVERY, lambda draw: {"k": draw.pick(2, 2, 2, 4)}),
    "ring": (3, EVERY, _counts(switches=(3, 6))),
    "rail": (3, EVERY, _rail),
    "custom": (4, EVERY, _custom),
    "file": (1, EVERY, _hpcc_file),
    "mininet": (1, EVERY, lambda draw: {"path": DUMBBELL, "args": {"pairs": draw.pick(1, 2)}}),
}


# Workloads


def _start(draw):
    return draw.some(0.25, start=f"{draw.time()}us", priority=(0, 1, 3, 5))


def _transfer(draw, packets):
    size = draw.size(packets)
    return {
        "size": size,
        "op": draw.pick("write", "send", "read"),
        **draw.some(0.25, count=2, message_size=size // draw.randint(2, 9) + 1, depth=(1, 2)),
        **draw.some(rail=len(draw.graph.ends(draw.graph.hosts[0])) - 1),
        **_start(draw),
    }


def _flow(draw):
    src, dst = draw.hosts(2, 2)
    return {"src": src, "dst": dst, **_transfer(draw, draw.pick(3, 30, 120))}


def _incast(draw):
    dst, *senders = draw.hosts(2, 6)
    return {"dst": dst, "senders": senders, **_transfer(draw, draw.pick(8, 50))}


def _permutation(draw):
    hosts = len(draw.graph.hosts)
    order = draw.pick({"random": True}, {"shift": draw.randrange(1, hosts)})
    return order | _transfer(draw, 100 // hosts)


def _poisson(draw):
    hosts, mean = draw.hosts(2, 4), draw.mtu * draw.pick(1, 4)
    sizes = draw.pick({"size": mean}, {"cdf": [[0, 0], [mean, 0.6], [3 * mean, 1]]})
    load = draw.pick(0.2, 0.6, 1.5)
    rate = sum(draw.graph.rate_of(draw.graph.ends(host)[0]) for host in hosts)
    duration = f"{12 * mean * 8e9 / (load * rate):.0f}ns"  # for about a dozen flows
    keys = {"src": hosts, "load": load, "duration": duration, **sizes}
    return keys | draw.some(op="send") | _start(draw)


def _flow_file(draw):
    pairs = [draw.sample(range(len(draw.graph.hosts)), 2) for _ in range(draw.randint(1, 5))]
    lines = [f"{a} {b} 3 100 {draw.size(12, 1)} {draw.time() / 1e6:.6f}\n" for a, b in pairs]
    return {"text": f"{len(lines)}\n{''.join(lines)}", **draw.some(op="send")}


def _replay(draw):
    src, dst = draw.hosts(2, 2)
    ops = draw.pick(("write", "send"), ("read",))
    messages = [
        {"op": draw.pick(*ops), "size": draw.size(8, 1)}
        | draw.some(count=(2, 3), depth=(1, 2), gap=("1us", "50us"))
        for _ in range(draw.randint(1, 4))
    ]
    return {"src": src, "dst": dst, "messages": messages, **_start(draw)}


def _job(draw):
    hosts = draw.hosts(2, 4)
    keys = draw.some(0.2, gpus_per_host=(1, 2), queue_pairs=(2, 3), placement="random")
    keys |= draw.some(chunk=draw.mtu * draw.pick(1, 3)) | draw.some(0.04, absent=hosts[-1:])
    return {"hosts": hosts, **keys, **_start(draw)}


def _algorithm(draw, op):
    can_reduce = draw.fabric in INFINIBAND and draw.graph.switches
    return draw.choice([each for each in ALGORITHMS[op] if can_reduce or each != "in-network"])


def _collective(draw):
    op = draw.pick("allreduce", *ALGORITHMS)
    keys = {"op": op, "algorithm": _algorithm(draw, op), "size": draw.size(12, 1)}
    return _job(draw) | keys | draw.some(iterations=2, check=True)


def _training(draw):
    keys = _job(draw) | {"iterations": draw.pick(1, 2), "compute": f"{draw.time()}us"}
    keys |= {"size": draw.size(6), "algorithm": _algorithm(draw, "allreduce")}
    keys |= {"buckets": draw.pick(1, 2)}
    keys |= draw.some(overlap=False, jitter=0.3, stragglers=keys["hosts"][:1], microbatches=2)
    if len(keys["hosts"]) % 2 == 0:
        pipeline = {"stages": 2, "activation_size": draw.size(3, 1)}
        keys |= draw.pick({}, pipeline, {"experts": 2, "expert_size": draw.size(2, 1)})
    return keys


def _llm(draw):
    keys = _job(draw) | {"layers": draw.pick(4, 5), "hidden": 4, "ffn": 8, "vocabulary": 9}
    keys |= {"sequence": draw.randint(1, 40), "tflops": 0.01, "buckets": draw.pick(1, 2)}
    keys |= {"algorithm": _algorithm(draw, "allreduce"), "microbatches": draw.pick(1, 2)}
    keys |= draw.some(sharding=("optimizer", "full"), overlap=False, iterations=2)
    hosts = len(keys["hosts"])
    keys |= draw.pick({}, {"pp": hosts}, {"pp": 2 - hosts % 2})
    if "pp" not in keys and keys["algorithm"] != "in-network":
        keys |= draw.pick({}, {"tp": hosts}, {"ep": hosts, "experts": hosts, "dense_layers": 3})
    return keys


def _inference(draw):
    keys = _job(draw) | {"requests": draw.randint(1, 6), "interval": f"{draw.time()}us"}
    keys |= draw.some(request_size=draw.size(4, 1), response_size=draw.size(4, 1))
    keys |= draw.some(prefill="3us", decode="7us")
    if len(keys["hosts"]) > 2:
        keys |= draw.pick({"clients": 2}, {"decoders": 1, "cache_size": draw.size(8, 1)})
    return keys


def _programs(draw):
    server, client = draw.hosts(2, 2)
    args = {"port": draw.randrange(1024, 65536), "size": draw.size(6, 1)}
    common = {"path": PLUGINS, **_start(draw)}
    return [
        {"host": server, "function": "server", "args": args, **common},
        {"host": client, "function": "client", "args": {"peer": server, **args}, **common},
    ]


WORKLOADS = {
    "flow": (5, EVERY, _flow),
    "incast": (4, EVERY, _incast),
    "permutation": (3, EVERY, _permutation),
    "poisson": (2, EVERY, _poisson),
    "file": (1, EVERY, _flow_file),
    "replay": (1, EVERY, _replay),
    "collective": (4, EVERY, _collective),
    "training": (2, EVERY, _training),
    "llm": (1, EVERY, _llm),
    "inference": (2, EVERY, _inference),
    "program": (3, RC, _programs),
}


def _trace(draw):
    hosts, size = draw.hosts(2, 3), draw.size(6, 1)
    ops = [draw.pick("allreduce", "allgather", "alltoall") for _ in range(draw.randint(1, 3))]

    def rank(at):
        nodes = [Node(COMPUTE, time=draw.time() * 10**6)]
        nodes += [Node(op, after=[draw.randint(0, n)], size=size) for n, op in enumerate(ops)]
        if at < 2:
            nodes.append(Node(RECEIVE if at else SEND, after=[0], size=size, peer=1 - at))
        return RankTrace(nodes)

    packed = pack(join_ranks({at: rank(at) for at in range(len(hosts))}))
    return {"hosts": hosts, "gpus_per_host": 1, "packed": packed, **_start(draw)}


def _commands(draw):
    server, client = draw.hosts(2, 2)
    run = f"ibv_rc_pingpong -c -n 3 -m {draw.mtu} -s {draw.size(4, 1)}"
    run += " -g 0" * (draw.fabric in ROCE)
    return [{"host": server, "run": run}, {"host": client, "run": f"{run} {server}"}]


# Each is added beside the other workloads, and seldom, since a command costs a process.
RECORDED_WORKLOADS = {"trace": (2, EVERY, _trace), "command": (1, RC, _commands)}


# Mechanisms


def _keys(table, **keys):
    """Sets one or more of these keys of a table."""

    def make(draw):
        while not (chosen := draw.some(0.5, **keys)):
            pass
        return {table: chosen}

    return make


def _recovery(draw):
    recovery = draw.pick("go-back-0", "selective-repeat", "selective-repeat")
    if recovery == "go-back-0":  # a livelock runs at line rate until it is called a stall
        return {"nic": {"recovery": recovery, "window": 0}, "run": {"stall_after": "300us"}}
    return {"nic": {"recovery": recovery}}


def _small_buffer(draw):
    """A pause threshold or a queue limit of a few packets."""
    share = draw.mtu * draw.pick(5, 12) / 2**24
    return {"switch": {"lossy_alpha": max(share, 0.001)}, "pfc": {"alpha": max(share, 0.001)}}


def _early_marks(draw):
    kmin = draw.mtu * draw.pick(0, 1, 4)
    return {"ecn": {"kmin": kmin, "kmax": kmin + 4 * draw.mtu, "pmax": draw.pick(0.2, 1.0)}}


def _policy(draw):
    if draw.random() < 0.3 and draw.graph.switches:
        devices = draw.pick([sonic()], [sonic(), NIC], [CUMULUS], [NIC])
        keys = draw.some(alpha=0.001, headroom=2 * draw.mtu, kmin=0)
        return {"policy": [config(*devices, switches=draw.switches(), **keys)]}
    ets = [{"priority": 3, "weight": draw.randint(1, 99)}, {"priority": 1, "weight": 25}]
    keys = draw.some(lossless=([], [1, 3]), alpha=0.001, headroom=2 * draw.mtu, ets=ets)
    keys |= draw.some(classify=[{"dscp": 26, "priority": draw.pick(1, 5)}])
    return {"policy": [{"switches": draw.switches(), **keys}] if draw.graph.switches else []}


def _arbitration(draw):
    high, low = [{"lane": 1, "weight": draw.pick(1, 64)}], [{"lane": 0, "weight": 192}]
    subnet = {"sl_to_vl": [0, 1], "high": high, "low": low, "high_limit": draw.pick(0, 4, 255)}
    return {"subnet": subnet}


def _link_mtu(draw):
    cable = {"link": draw.link(), "mtu": draw.pick(256, 1024)}
    return {"subnet": {"link_mtu": [cable]}} if draw.graph.switches and draw.pick(0, 1) else {}


def _own_algorithm(draw):
    return {"congestion": {"path": PLUGINS, "algorithm": "Halving"}}


# Each row that suits the fabric is taken or not, so one that stands twice is likelier.
# A later row's keys replace an earlier one's.
MECHANISMS = [
    (
        EVERY,
        _keys("fabric", profile=("ideal", "ideal", "connectx-7", "cluster-2015", "edr", "ndr")),
    ),
    (EVERY, _keys("fabric", routing=("minhop", "updn"), bringup="direct")),
    (INFINIBAND, _keys("fabric", routing="dfsssp")),
    (ETHERNET, _keys("fabric", ip_version=6, vlan=(0, 100))),
    (EVERY, _keys("switch", cut_through=(True, False), latency=("0ns", "130ns", "3us"))),
    (ETHERNET, _small_buffer),
    (ETHERNET, _small_buffer),
    (ETHERNET, _keys("pfc", enabled=(True, True, False), quanta=8192)),
    (ETHERNET, _keys("ecn", enabled=(True, True, False))),
    (ETHERNET, _early_marks),
    (ETHERNET, _policy),
    (EVERY, _keys("congestion", algorithm=("none", "timely", "swift", "dctcp"))),
    (ROCE, _keys("congestion", algorithm=("dcqcn", "rtt-probes", "hpcc"))),
    (SPRAYED, _keys("congestion", algorithm=("nscc", "delay-rate"))),
    (RC, _own_algorithm),
    (ROCE, _keys("dcqcn", profile=("paper", "nvidia"), cnp_interval="4us", reaction_delay="3us")),
    (RC, _keys("nic", ack_every=(2, 4, 64), max_reads=(1, 2), window=(1, 4, 16))),
    (RC, _keys("nic", first_psn=(0, 2**24 - 3), first_qp=2)),
    (RC, _recovery),
    (EVERY, _keys("nic", ack_timeout=("20us", "100us", "100us"), retry_count=(0, 2))),
    (INFINIBAND, lambda draw: {"adaptive": {"routing": True}, "fabric": {"routing": "updn"}}),
    (RC, _keys("adaptive", reorder_timeout=("5us", "40us"))),
    (INFINIBAND, lambda draw: {"becn": {"enabled": True, "threshold": 15}}),
    (INFINIBAND, lambda draw: {"credits": {"blocks": draw.pick(2, 5) * (draw.mtu // 64 + 2)}}),
    (INFINIBAND, lambda draw: {"credits": {"blocks": draw.pick(2, 5) * (draw.mtu // 64 + 2)}}),
    (INFINIBAND, _arbitration),
    (RC, _link_mtu),
    (INFINIBAND, _keys("subnet", path_records=True)),
    (TCP, _keys("tcp", congestion="dctcp", handshake=False, ack_every=(1, 8))),
    (TCP, _keys("tcp", initial_window=(1, 2, 100), receive_window="16KiB", ack_delay="5us")),
    (("uet",), _keys("uet", delivery="ordered", congestion=("rccc", "both"), entropies=(1, 4))),
    (("uet",), _keys("uet", trimming=False, ack_after=(0, "4KiB"))),
    (("uet",), lambda draw: {"uet": {"trim_above": draw.mtu * draw.pick(2, 6)}}),
    (("srd",), _keys("srd", entropies=(1, 4), retry_count=3)),
    (EVERY, _keys("failover", detection=("0us", "100us"), computing=("0us", "20us"))),
    (EVERY, _keys("failover", keep_paths=True)),
    (EVERY, _keys("failover", head_of_queue_lifetime="100us", pfc_watchdog="100us")),
    (EVERY, _keys("telemetry", sample=False, traffic_counters=True)),
    (ETHERNET, _keys("switch", hash_seed=7)),
    (RC, _keys("nic", stretch_timeouts=False)),
    (EVERY, lambda draw: {"run": draw.some(time_limit=("3us", "20us", "150us", "3ms"))}),
]


# Faults


def _loss(draw):
    if draw.random() < 0.1:
        return {"link": draw.link(), "bit_error_rate": 0.01 / draw.mtu}
    return _packets(draw)


def _packets(draw):
    nth = sorted(draw.sample(range(1, 12), draw.randint(1, 3)))
    count = draw.pick(
        *[{"nth": nth}] * 4,
        {"nth": [1]},
        {"every": draw.pick(1, 3, 7, 20)},
        {"probability": draw.pick(0.02, 0.1, 0.3)},
        {"attempt": [1], "probability": 0.3},
    )
    keys = draw.some(match=("ack", "ack", "any"), both_ways=True)
    if draw.fabric in RC:
        keys |= draw.some(0.08, match=("cnp", "probe", "cm"))
    return {"link": draw.link(), **count, **keys, **(draw.span() if draw.random() < 0.15 else {})}


def _degraded(draw):
    near, far = draw.cable()
    rate = f"{draw.graph.rate_of(near) // draw.pick(2, 10, 40)}bps"
    delay = f"{draw.graph.delay_of(near) + draw.pick(1, 20) * 10**6}ps"
    keys = draw.pick({"rate": rate}, {"delay": delay}, {"rate": rate, "delay": delay})
    return {"link": [str(near), str(far)], **keys, **draw.span()}


def _link_down(draw):
    at = draw.time()
    flaps = {"at": f"{at}us", "until": f"{at + 15}us", "period": "40us", "count": 3}
    return {"link": draw.link(), **(flaps if draw.random() < 0.15 else draw.span())}


def _switch_down(draw):
    return [{"switch": draw.switches()[0], **draw.span()}] if draw.graph.switches else []


def _nics(draw):
    return {"host": draw.host(), **draw.some(0.2, rail=0), **draw.span()}


def _withhold(draw):
    kinds = ("smp", "path-record") if draw.fabric in INFINIBAND else ("flow", "group", "lldp")
    return {"message": draw.pick(*kinds, "pfc-policy"), "nth": [draw.randint(1, 20)]}


FAULTS = {
    "drop": (8, EVERY, _loss),
    "corrupt": (3, EVERY, _loss),
    "mark": (2, EVERY, _packets),
    "duplicate": (3, EVERY, _packets),
    "delay": (3, EVERY, lambda draw: _packets(draw) | {"by": draw.pick("300ns", "4us", "60us")}),
    "withhold": (0.7, EVERY, _withhold),
    "link-down": (5, EVERY, _link_down),
    "switch-down": (2, EVERY, _switch_down),
    "link-degraded": (3, EVERY, _degraded),
    "pause-storm": (2, EVERY, _nics),
    "slow-receiver": (2, EVERY, lambda draw: _nics(draw) | {"rate": "5Gbps"}),
}
