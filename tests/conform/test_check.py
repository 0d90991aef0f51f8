"""`check` on the suite's captures: it finds the bugs that show on the wire, and no others."""

from contextlib import nullcontext

import pytest

from rdmalab import analysis
from rdmalab.conform.device import in_process
from rdmalab.conform.suite import CASES, run_cases
from support.example_nic import FILE, SOURCE, VirtualCable
from support.mutants import MUTANTS

CASE_NAMED = {case.name: case for case in CASES}

# A right device could leave the same capture, but seldom would.
SUSPECTED = {
    "atomic-adds-32-bits": "atomic-result",  # its host may have written in between
    "udp-port-varies": "udp-port",  # it may spray on purpose
    "duplicate-read-unchecked": "duplicate-read",  # the other key may be good too
    "cm-mtu-ignored": "wrong-answer",  # it may take no WRITEs
}

# Why the case's capture is also that of a right device.
CANNOT_SHOW = {
    "the bug changes only memory, which no packet reads back": """
        early-write-executed duplicate-write-executed write-acked-but-lost write-offset-forgotten
        swap-always swap-compares-32-bits atomic-result-swapped long-response-stored
    """,
    "no earlier packet shows what the memory held": "read-offset-forgotten atomic-returns-new",
    "the bug changes only the completions that the host gets": """
        pad-is-data duplicate-send-delivered immediate-swapped write-uses-receive
        completion-of-last-packet receives-last-in-first-out receives-not-flushed
        completes-at-first-ack ghost-ack-accepted stale-nak-obeyed errors-not-flushed
        short-response-completes response-kind-unchecked timer-never-stops read-reserves-one-psn
    """,
    "a resend would show it, but the case fails long before the ACK timeout": """
        credits-taken-for-nak response-acknowledges-nothing
    """,
    "no packet tells which keys, bounds, rights and receives the host has set up": """
        rkey-low-byte-ignored rights-unchecked end-off-by-one last-byte-refused start-unchecked
        stale-rkey receive-overrun invented-credits cm-wrong-reason
    """,
    "without the CM, no packet tells the queue pair's attributes": """
        pkey-wrong answers-wrong-qp dscp-dropped rnr-timer-wrong request-psn-skips
    """,
    "the host may have posted just that": """
        address-of-32-bits zero-immediate-dropped operands-swapped always-solicited
        fence-ignored fence-ignores-atomics never-asks-for-ack
    """,
    "a device may be as slow as it likes, and a CNP sets no rate": """
        cnp-ignored rate-stays-low pause-of-any-priority xon-ignored
    """,
}
HIDDEN = " ".join(CANNOT_SHOW.values()).split()


def checked(source, name, folder):
    """The rules that the device breaks, and those suspected. The tester breaks many on purpose."""
    cable = VirtualCable(source)
    (folder / name).parent.mkdir(exist_ok=True)
    device = in_process(cable, cable.exchange, FILE)
    (outcome,) = run_cases(lambda: nullcontext(device), [CASE_NAMED[name]], folder)
    if outcome.capture is None:
        return set(), set()
    told = {}
    for line in filter(lambda line: line.startswith("connect"), cable.commands):
        given = dict(word.split("=") for word in line.split()[1:])
        told = {key: int(given[key]) for key in ("retry_count", "rnr_retry", "max_reads")}
        told["ack_timeout_ns"] = 4096 << int(given["timeout"])
    result = analysis.check(outcome.capture, link_gbps=FILE.rate / 1e9, **told)
    return tuple(
        {each.rule for each in found if each.host in ("device", FILE.ip)}
        for found in (result.violations, result.suspected)
    )


def found_in(name, folder):
    return checked(MUTANTS[name].source, MUTANTS[name].case, folder)


@pytest.mark.parametrize("name", [name for name in MUTANTS if name not in [*HIDDEN, *SUSPECTED]])
def test_check_finds_a_bug_that_shows_on_the_wire(name, tmp_path):
    violations, _ = found_in(name, tmp_path)
    assert violations


def test_a_second_connection_breaks_the_cms_rule(tmp_path):
    assert found_in("cm-two-connections", tmp_path)[0] == {"cm"}


@pytest.mark.parametrize("name", SUSPECTED)
def test_check_suspects_a_bug_that_the_wire_suggests(name, tmp_path):
    assert found_in(name, tmp_path) == (set(), {SUSPECTED[name]})


@pytest.mark.slow
def test_check_proves_nothing_where_a_bug_cannot_show(tmp_path):
    assert [name for name in HIDDEN if found_in(name, tmp_path)[0]] == []


@pytest.mark.slow
def test_check_blames_a_right_device_for_nothing(tmp_path):
    assert {name for name in CASE_NAMED if checked(SOURCE, name, tmp_path)[0]} == set()
