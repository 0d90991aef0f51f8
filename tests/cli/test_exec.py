"""What `exec` and OpenSM refuse, before any outside program is needed."""

import pytest

MANAGED = ["deadlock", "--set", "subnet.manager=opensm"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["exec", "write", "--fabric", "roce", "--", "ibstat"], "add --fabric infiniband"),
        (["exec", "deadlock", "--", "ibstat"], "apt install opensm infiniband-diags libumad2sim0"),
        (["run", *MANAGED, "--live"], "only embedded runs"),
        (
            ["run", *MANAGED, "--set", "subnet.high_limit=1"],
            "subnet.high_limit: needs the built-in",
        ),
    ],
)
def test_refusal_is_one_line(cli, monkeypatch, tmp_path, arguments, advice):
    monkeypatch.setenv("RDMALAB_UMAD2SIM", str(tmp_path / "absent.so"))
    assert advice in cli(*arguments).refusal()
