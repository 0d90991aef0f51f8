import json

from support.environment import DATA

LOSSY = sorted((DATA / "linux-rdma").glob("retry_exceeded.*.pcap"))


def test_json_is_one_object_and_loss_is_no_failure(cli):
    result = cli("analyze", *LOSSY, "--json")
    printed = json.loads(result.out)
    assert (result.status, printed["format"], printed["rdma_packets"]) == (0, 1, 11)
    assert printed["totals"]["lost"] == 8
    assert printed["findings"][0]["frames"][0] == {"capture": str(LOSSY[0]), "frame": 14}


def test_the_text_fits_80_columns_with_nothing_cut(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("analyze", *LOSSY).out
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text
    for expected in ("192.0.2.1 QP 36", "8 packets lost", "frames 14, 15", "Not observed"):
        assert expected in text


def test_names_in_a_capture_are_neither_markup_nor_escape_codes(cli, wire):
    records = [(0, 1, wire.OUT, wire.send(1)), (9, 1, wire.IN, wire.ack(1))]
    text = cli("analyze", wire.pcapng("[/b]\x1b[2J", ["[red]s:1"], records)).out
    assert "[/b][2J QP 10" in text
    assert "[red]s" in text


def test_warnings_go_to_stderr(cli, wire):
    path = wire.pcap([(0, wire.send(1))])
    path.write_bytes(path.read_bytes()[:-1])
    result = cli("analyze", path, "--json")
    assert json.loads(result.out)["frames"] == 0
    assert "cut off" in result.err


def test_an_absent_file_is_refused(cli):
    assert "absent.pcap" in cli("analyze absent.pcap").refusal()
