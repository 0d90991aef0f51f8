import json
import tomllib

import pytest
from jsonschema import Draft7Validator

import rdmalab
from rdmalab.reference.json_schema import json_schema
from rdmalab.reference.keys import about, keys_of, meanings, tables_in, top_level_keys
from rdmalab.reference.page import reference_page
from rdmalab.runs.source import bundled_examples
from support.environment import REPOSITORY

VALIDATOR = Draft7Validator(json_schema())
STAR = {"kind": "star", "hosts": 2}
FLOW = {"kind": "flow", "src": "h0", "dst": "h1", "size": "4KiB"}


def tables_under(keys):
    for key in keys:
        for table in tables_in(key.hint):
            yield table
            yield from tables_under(keys_of(table))


TABLES = set(tables_under(top_level_keys()))


def test_the_page_is_up_to_date():
    page = (REPOSITORY / "docs/reference.md").read_text(encoding="utf-8")
    assert page == reference_page(), "run: python -m rdmalab.reference > docs/reference.md"


def test_every_table_and_key_has_a_meaning():
    lacking = [table.__name__ for table in TABLES if not about(table)]
    lacking += [f"{t.__name__}.{key.name}" for t in TABLES for key in keys_of(t) if not key.meaning]
    lacking += [key.name for key in top_level_keys() if not (key.meaning or tables_in(key.hint))]
    assert lacking == [], "describe these in rdmalab/reference/meanings.toml"


def test_every_meaning_has_its_key():
    known = {"Tables": {key.name for key in top_level_keys()}}
    for table in TABLES:
        for base in table.__mro__:
            known.setdefault(base.__name__, {"_"}).update(table.__struct_fields__)
    described = [(table, key) for table, keys in meanings().items() for key in keys]
    assert [(table, key) for table, key in described if key not in known.get(table, ())] == []


def test_the_command_prints_a_valid_schema(cli):
    printed = json.loads(cli("schema").out)
    Draft7Validator.check_schema(printed)
    assert printed["properties"]["nic"]["properties"]["rnr_timer"]["default"] == "640us"


@pytest.mark.parametrize("name", bundled_examples())
def test_the_schema_accepts_each_example(name):
    VALIDATOR.validate(tomllib.loads(bundled_examples()[name].read_text(encoding="utf-8")))


def test_the_schema_accepts_a_saved_scenario(tmp_path):
    rdmalab.run("loss", out=tmp_path, capture="none")
    VALIDATOR.validate(tomllib.loads((tmp_path / "scenario.toml").read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "mistake",
    [
        {"sead": 1},
        {"seed": -1},
        {"topology": {"kind": "star"}},
        {"topology": {"hosts": 2}},
        {"topology": {"kind": "torus", "hosts": 2}},
        {"topology": STAR | {"leaves": 2}},
        {"topology": STAR | {"rate": 100}},
        {"topology": STAR | {"delay": "10"}},
        {"fabric": {"kind": "token-ring"}},
        {"fabric": {"mtu": 1500}},
        {"nic": {"retry_count": 8}},
        {"switch": {"buffer": "large"}},
        {"ecn": {"pmax": 2}},
        {"pfc": {"priorities": [3, 8]}},
        {"workload": FLOW},
        {"workload": [{"kind": "flow", "src": "h0", "dst": "h1"}]},
        {"fault": [{"kind": "drop", "link": ["h0"], "nth": 1}]},
        {"fault": [{"kind": "delay", "link": ["h0", "s0"], "nth": 1}]},
    ],
    ids=str,
)
def test_the_schema_refuses_what_a_run_refuses(mistake):
    good = {"topology": STAR, "workload": [FLOW]}
    assert VALIDATOR.is_valid(good)
    assert not VALIDATOR.is_valid(good | mistake)
    with pytest.raises(rdmalab.ScenarioError):
        rdmalab.run(good | mistake)
