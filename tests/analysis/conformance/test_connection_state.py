"""Responders and requesters with one bug each, and what each view can prove of it."""

import subprocess
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from rdmalab.analysis import analyze, check, diff
from rdmalab.analysis.output.junit import write_junit
from rdmalab.testing import Capture
from support.environment import DATA, require_tool

CAPTURES = DATA / "captures"
NAK = 0x60


def rules(violations):
    return {each.rule for each in violations}


def test_a_good_responder_passes_in_each_view():
    for name in ("", "h0.pcapng", "h1.pcapng"):
        result = check(CAPTURES / "responder-good" / name)
        assert (result.violations, result.suspected) == ([], [])


@pytest.mark.parametrize("name", ["", "h1.pcapng"])
def test_an_ack_over_a_gap_is_a_violation_and_the_data_is_lost(name):
    path = CAPTURES / "responder-ack-over-gap" / name
    [violation] = check(path).violations
    assert (violation.rule, violation.frame) == ("ack-over-gap", 24)
    assert "PSN 108" in violation.text
    analysis = analyze(path)
    assert analysis.totals.data_packets == 23
    assert "capture-gap" not in [each.kind for each in analysis.findings]
    assert sum("acknowledged what it never got" in each.text for each in analysis.findings) == 1


def test_without_port_names_two_views_prove_an_ack_over_a_gap_and_one_suggests_it(tmp_path):
    for host in ("h0", "h1"):
        source = CAPTURES / "responder-ack-over-gap" / f"{host}.pcapng"
        command = [require_tool("editcap"), "-F", "nsecpcap", source, tmp_path / f"{host}.pcap"]
        subprocess.run(command, check=True)
    assert check(tmp_path).counts == {"ack-over-gap": 1}
    alone = check(tmp_path / "h1.pcap")
    assert (alone.passed, rules(alone.suspected)) == (True, {"ack-over-gap"})


def test_a_packet_that_only_the_responders_capture_lacks_is_no_violation(tmp_path):
    good, thinned = CAPTURES / "responder-good", tmp_path / "h1.pcapng"
    subprocess.run([require_tool("editcap"), good / "h1.pcapng", thinned, "7"], check=True)
    result = check([good / "h0.pcapng", thinned])
    assert (result.violations, result.suspected) == ([], [])


def test_an_msn_that_goes_back_fails_check_and_differs():
    good, bad = CAPTURES / "responder-good", CAPTURES / "responder-msn-backwards"
    assert set(check(bad).counts) == {"msn"}
    assert diff(good, bad, exact=True).difference.text == (
        "The first has ACK +5 with MSN 1, where the second has ACK +5 with MSN 999."
    )
    message = r"expected ACK \+23 with MSN 4; got ACK \+23 with MSN 996"
    with pytest.raises(AssertionError, match=message):
        Capture(bad).assert_same_behaviour(good)


def test_atomic_results_differ(wire):
    first, second = (
        wire.in_turn([wire.fetch_add(1), wire.atomic_ack(1, result)], f"{result}.pcap")
        for result in (5, 6)
    )
    assert "with result 0x5, where" in diff(first, second).difference.text


@pytest.mark.parametrize(("second", "suspected"), [(15, set()), (17, {"atomic-result"})])
def test_an_atomic_finds_what_the_last_one_left(wire, second, suspected):
    """Of 10, 5 and then 7 are added. A device that returned the sum would give 7 more."""
    adds = [
        wire.roce(1, 2, 20, 0x14, psn, bytes(19) + bytes([3 + 2 * psn]) + bytes(8))
        for psn in (1, 2)
    ]
    results = wire.atomic_ack(1, 10), wire.atomic_ack(2, second, msn=2)
    result = check(wire.in_turn([*adds, *results]))
    assert (result.violations, rules(result.suspected)) == ([], suspected)


@pytest.mark.parametrize(("packets_a_port", "suspected"), [(4, set()), (1, {"udp-port"})])
def test_a_source_port_may_change_now_and_then(wire, packets_a_port, suspected):
    result = check(
        wire.in_turn([wire.send(n, port=50000 + n // packets_a_port) for n in range(16)])
    )
    assert (result.violations, rules(result.suspected)) == ([], suspected)


def test_an_atomic_write_is_a_write_and_its_response_is_no_data():
    path = CAPTURES / "atomic_write.pcap"
    [connection] = analyze(path).connections
    assert (connection.operations, connection.messages, connection.data_packets) == (
        ["write"],
        2,
        2,
    )
    assert (check(path).passed, check(path).not_checked) == (True, [])


def with_a_loss(w, *recovery):
    return [w.send(101), w.ack(101, msn=1), [w.send(102)], w.send(103), w.send(104), *recovery]


def nak(w, psn):
    return w.ack(psn, NAK, msn=1)


def again(w, first):
    return [w.send(psn) for psn in range(first, 105)]


BUGS = {
    "none": (set(), lambda w: [nak(w, 102), *again(w, 102), w.ack(104, msn=4)]),
    "a NAK for each packet": (
        {"nak-repeated"},
        lambda w: [nak(w, 102)] * 3 + [*again(w, 102), w.ack(104, msn=4)],
    ),
    "a NAK with the last good PSN": (
        {"nak-psn"},
        lambda w: [nak(w, 101), *again(w, 101), w.ack(104, msn=4)],
    ),
    "a NAK with the PSN that came": (
        {"ack-over-gap", "nak-psn"},
        lambda w: [nak(w, 103), *again(w, 103)],
    ),
    "going back too little": ({"go-back-n"}, lambda w: [nak(w, 102), *again(w, 103)]),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_in_recovery_breaks_its_rule_alone(wire, name):
    broken, recovery = BUGS[name]
    result = check(wire.both_ends(with_a_loss(wire, *recovery(wire))))
    assert (rules(result.violations), result.suspected) == (broken, [])


def test_junit_has_a_case_for_each_rule_and_fails_the_broken_one(cli, tmp_path):
    folder = CAPTURES / "responder-ack-over-gap"
    assert cli("check", folder, "--junit", "out.xml").status == 1
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    [failed] = [case for case in suite if case.find("failure") is not None]
    assert (failed.get("name"), suite.get("failures")) == ("ack-over-gap", "1")
    assert "frame 24" in failed.find("failure").text
    assert int(suite.get("tests")) == len(suite.findall("testcase")) > 15


def test_junit_is_legal_xml_whatever_the_text(tmp_path):
    result = replace(check(CAPTURES / "responder-good"), warnings=["a\x1b[2Jb\udcff"])
    write_junit(tmp_path / "out.xml", result)
    assert ElementTree.parse(tmp_path / "out.xml").find("*/system-out").text.startswith("a[2Jb?")
