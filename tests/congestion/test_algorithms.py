"""HPCC, Swift, DCTCP and TIMELY, and the hooks that they and users' classes share."""

import inspect
import shutil

import pytest

import rdmalab
from protocols.congestion import dctcp, hpcc, swift, timely
from rdmalab.congestion import CongestionControl
from support.results import last_ns, peak_queue
from support.scenarios import drop, flow, incast, scenario, star

FAMILIES = ["infiniband", "roce-lossy", "iwarp", "uet", "srd"]
ROUND_TRIP_NS = 4 * 1000 + 2 * 334.24 + 2 * 6.88  # 4 cables, and a packet and its ACK twice


@pytest.mark.parametrize("module", [dctcp, hpcc, swift, timely])
def test_a_copy_of_a_built_ins_file_is_a_plug_in_that_does_the_same(module, tmp_path):
    name = module.__name__.rpartition(".")[2]
    path = shutil.copy(inspect.getfile(module), tmp_path)
    tables = {"ecn": {"kmin": "20KB"}} if name == "dctcp" else {}
    document = scenario(star(5, rate="25Gbps"), incast(4, "300KB"), **tables)
    copied = {"congestion.path": path} | ({"ecn.kmax": "20KB"} if tables else {})
    built_in, copy, free = (
        rdmalab.run(document, settings=each)
        for each in ({"congestion.algorithm": name}, copied, {"congestion.algorithm": "none"})
    )
    assert built_in.digest == copy.digest != free.digest


@pytest.mark.parametrize("fabric", FAMILIES)
def test_swift_holds_its_target_delay_on_every_transport(fabric):
    args = {"target_ns": 15e3, "scaling_range_ns": 1}
    document = scenario(star(5), incast(4, "1MB"), congestion={"algorithm": "swift", "args": args})
    result = rdmalab.run(document, fabric=fabric)
    assert last_ns(result) < 4 * 80_000 / 0.85
    sender = max(result.telemetry.connections, key=lambda each: sum(each.rate_gbps)).variables
    assert max(filter(None, sender["rtt_ns"][len(sender["rtt_ns"]) // 3 :])) < 1.25 * 15e3


@pytest.mark.parametrize("fabric", ["roce-lossy", "srd"])
def test_dctcp_keeps_the_queue_near_its_threshold_and_the_link_busy(fabric):
    tables = {"congestion": {"algorithm": "dctcp"}, "ecn": {"kmin": "60KB"}}
    result = rdmalab.run(scenario(star(3), incast(2, "2MB"), **tables), fabric=fabric)
    assert 60e3 < peak_queue(result) < 2 * 60e3
    assert last_ns(result) < 2 * 160_000 / 0.92
    assert result.totals.cnps == 0 < result.totals.ecn_marks


@pytest.mark.parametrize("load", [0.5, 0.95])
def test_hpcc_fills_a_link_to_its_target_with_no_standing_queue(load):
    table = {"algorithm": "hpcc", "args": {"target_load": load}}
    result = rdmalab.run(scenario(star(3), incast(2, "2MB"), congestion=table), fabric="roce-pfc")
    on_the_cable_ns = 2 * 160_000 * (4096 + 82 + 20) / 4096
    assert last_ns(result) == pytest.approx(on_the_cable_ns / load, rel=0.04)
    (link,) = (each for each in result.telemetry.links if each.peer == "h0")
    assert max(link.queue_bytes[len(link.queue_bytes) // 4 :]) < 2 * 4200


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "iwarp", "uet", "srd"])
def test_a_quarter_of_a_packet_is_one_packet_in_four_round_trips(fabric):
    class Quarter(CongestionControl):
        precise_pacing = True

        def on_start(self):
            self.window_bytes, self.sent, self.trips = self.mtu_bytes / 4, [], []
            ends.append(self)

        def on_sent(self, now_ns, size_bytes):
            self.sent.append(now_ns)

        def on_ack(self, now_ns, acked_bytes, rtt_ns):
            self.trips.append(rtt_ns)

    ends = []
    rdmalab.run(scenario(star(2), flow(50_000)), fabric=fabric, congestion=Quarter)
    sender = max(ends, key=lambda each: len(each.sent))
    assert sender.sent[4] - sender.sent[3] == pytest.approx(4 * sender.trips[3], abs=0.01)
    assert sender.trips[3] == pytest.approx(sender.base_rtt_ns, rel=0.2)


@pytest.mark.parametrize("fabric", FAMILIES)
def test_a_timer_can_open_a_window_and_rests_with_its_connection(fabric):
    class Ticking(CongestionControl):
        def on_start(self):
            self.window_bytes, self.timer_at_ns = 1, 20e3

        def on_timer(self, now_ns):
            ticks.append(now_ns)
            self.window_bytes, self.timer_at_ns = None, now_ns + 10e3

    ticks = []
    result = rdmalab.run(scenario(star(2), flow("400KB")), fabric=fabric, congestion=Ticking)
    assert {20e3, 30e3, 40e3} <= set(ticks)
    assert max(ticks) < 100e3
    assert 45e3 < last_ns(result) < 70e3  # a few packets, and from 20 us on, 32 us at line rate


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "iwarp", "uet"])
@pytest.mark.parametrize(("nth", "expected"), [(2, "loss"), (10, "timeout")])
def test_a_class_hears_of_losses_and_timeouts(fabric, nth, expected):
    class Listener(CongestionControl):
        def on_loss(self, now_ns):
            heard.add("loss")

        def on_timeout(self, now_ns):
            heard.add("timeout")

    heard, faults = set(), [drop("h0", "s0", match="data", nth=[nth])]
    document = scenario(star(2), flow(40_000), faults=faults, uet={"entropies": 1})
    rdmalab.run(document, fabric=fabric, congestion=Listener)
    assert expected in heard
    assert ("timeout" in heard) == (expected == "timeout")


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "uet"])
def test_each_ack_echoes_its_own_packets_mark(fabric):
    class Listener(CongestionControl):
        def on_echo(self, now_ns, marked):
            echoes.append(marked)

    echoes, mark = [], {"kind": "mark", "link": ["h0", "s0"], "nth": [2, 4]}
    tables = {"becn": {"enabled": True}, "uet": {"ack_after": 0}}
    document = scenario(star(2), flow(5 * 4096), faults=[mark], **tables)
    rdmalab.run(document, fabric=fabric, congestion=Listener)
    assert echoes == [False, True, False, True, False]


class Counting(CongestionControl):
    def on_start(self, step=1):
        self.acks, self.step = 0, step

    def on_ack(self, now_ns, acked_bytes, rtt_ns):
        self.acks += self.step

    def on_sample(self):
        return {"<acks>": self.acks, "endless": float("inf")}


def test_a_class_gives_its_own_variables_to_the_result_and_the_report(tmp_path):
    document = scenario(star(2), flow(100 * 4096), congestion={"args": {"step": 2}})
    result = rdmalab.run(document, congestion=Counting, out=tmp_path, capture=None)
    telemetry = result.telemetry
    acks = telemetry.connections[0].variables["<acks>"]
    assert acks[3] == pytest.approx(2 * (telemetry.times_ns[3] - ROUND_TRIP_NS) / 334.24, abs=2)
    assert set(telemetry.connections[0].variables["endless"]) == {None}
    assert "Congestion control: &lt;acks&gt;" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"on_sample": lambda self: 1}, "in on_sample on h0: .*return a dict"),
        ({"on_sample": lambda self: {"x": "1"}}, "x must be a number"),
        ({"on_timer": lambda self, now_ns: setattr(self, "timer_at_ns", now_ns)}, "must be later"),
        ({"on_loses": lambda self: None}, "did you mean 'on_loss'"),
        ({"on_telemetry": lambda self, *_: None}, "on_telemetry needs a roce fabric"),
    ],
)
def test_a_mistake_in_a_class_is_named(hooks, message):
    kind = type("Mine", (CongestionControl,), {"timer_at_ns": 1000} | hooks)
    with pytest.raises(rdmalab.ScenarioError, match=message):
        rdmalab.run(scenario(star(2), flow("100KB")), fabric="infiniband", congestion=kind)


def test_only_a_class_can_be_passed():
    with pytest.raises(rdmalab.ScenarioError, match="expected a subclass"):
        rdmalab.run("write", congestion=Counting())


@pytest.mark.parametrize(
    ("tables", "warning"),
    [
        ({"workload": [flow(100, op="read")]}, "will not slow READs"),
        ({"nic": {"recovery": "go-back-0"}}, "needs a window"),
    ],
)
def test_what_a_window_cannot_control_is_warned_of(tables, warning):
    document = scenario(star(2), flow(100), congestion={"algorithm": "hpcc"}) | tables
    assert any(warning in each for each in rdmalab.run(document).warnings)


@pytest.mark.parametrize("algorithm", ["hpcc", "swift", "dctcp"])
def test_a_shrinking_window_never_waits_for_an_ack_that_nothing_asked_for(algorithm):
    tables = {"congestion": {"algorithm": algorithm}, "nic": {"ack_every": 8}}
    result = rdmalab.run(scenario(star(17), incast(16, "200KB"), **tables))
    assert last_ns(result) < 16 * 16_000 / 0.8
    assert any("nic.ack_every is ignored" in each for each in result.warnings)


@pytest.mark.large
@pytest.mark.parametrize("algorithm", ["hpcc", "swift"])
def test_fast_forward_keeps_the_time(algorithm):
    document = scenario(star(4), incast(3, "40MB"), congestion={"algorithm": algorithm})
    full, skipped = (
        rdmalab.run(document, settings={"run.fast_forward": on}) for on in (False, True)
    )
    assert last_ns(skipped) == pytest.approx(last_ns(full), rel=0.03)
