"""CUBIC and DCTCP alone, against their RFCs' arithmetic."""

import pytest

from protocols.clock import MILLISECOND, SECOND
from protocols.congestion.cubic import Cubic
from protocols.congestion.tcp_dctcp import Dctcp
from support.congestion import ack, sender
from support.tcp_pair import DELAY, MSS


def test_dctcp_cuts_by_half_of_the_marked_share():
    control = Dctcp(sender(mtu=MSS), {"initial_window": 100, "dctcp_gain": 1 / 16})
    for n in range(1, 3001):  # ten segments a window, of which two are marked
        control.window = 100.0 * MSS
        if control.on_ack(ack(size=MSS, marked=n % 5 == 0, oldest=n * MSS, end=(n + 9) * MSS), 0):
            after_cut = control.window
    assert control.alpha == pytest.approx(0.2)
    assert after_cut == pytest.approx(90 * MSS)


def test_cubic_takes_the_marks_of_one_window_as_one_loss():
    control = Cubic(sender(mtu=MSS), {"initial_window": 100})
    echoes = [ack(size=MSS, marked=True, oldest=n * MSS, end=(n + 9) * MSS) for n in range(1, 12)]
    assert [control.on_ack(each, 0) for each in echoes] == [True] + [False] * 9 + [True]
    assert control.window == pytest.approx(100 * MSS * 0.7 * 0.7)


def test_cubic_follows_rfc_9438s_curve_on_a_long_path():
    control, rtt = Cubic(sender(mtu=MSS), {"initial_window": 1000}), 100 * MILLISECOND
    control.on_loss(MSS, 0)
    assert control.window == 700 * MSS
    k = (300 / 0.4) ** (1 / 3)
    for step in range(1500):
        control.grow(int(control.window / 10), rtt, step * rtt // 10)
        seconds = step * rtt / 10 / SECOND
        assert control.window / MSS == pytest.approx(0.4 * (seconds - k) ** 3 + 1000, rel=0.01)


def test_cubic_grows_as_reno_would_on_a_short_path():
    control = Cubic(sender(mtu=MSS), {"initial_window": 100})
    control.on_loss(MSS, 0)
    for step in range(20):
        control.grow(int(control.window), DELAY, step * DELAY)
    assert control.window / MSS == pytest.approx(70 + 20 * 3 * 0.3 / 1.7, abs=0.01)


def test_cubic_does_not_count_idle_time():
    control = Cubic(sender(mtu=MSS), {"initial_window": 100})
    control.on_loss(MSS, 0)
    control.grow(1, DELAY, 0)
    for _ in range(70):
        control.grow(MSS, DELAY, 5 * SECOND)
    assert control.window / MSS == pytest.approx(70 + 3 * 0.3 / 1.7, abs=0.01)
