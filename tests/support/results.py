"""What tests read off results and analyses."""


def kinds(analysis):
    return [finding.kind for finding in analysis.findings]


def peak_queue(result):
    return max(port.peak_queue_bytes for port in result.congested_ports)


def last_ns(result):
    assert result.verdict == "complete", result.reason
    return max(flow.fct_ns for flow in result.flows)


def slowdown(result):
    return last_ns(result) / max(flow.ideal_ns for flow in result.flows)


def assert_conserved(result, drained=False):
    packets = result.packets
    assert packets.sent == packets.delivered + packets.dropped + packets.queued
    assert packets.dropped == sum(entry.packets for entry in result.drops)
    assert not (drained and packets.queued)
