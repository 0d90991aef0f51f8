import gzip
import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.environment import reference
from topologies import builders
from topologies.files import load_topology, parse_topology
from topologies.formats.ibnetdiscover import to_ibnetdiscover
from topologies.graph import End, IbAddress, TopologyError
from topologies.names import check_names, unique_names

QUANTUM, UNNAMED = "Quantum_Mellanox_Technologies", "hca-0000000000000040"


def cables(topology):
    return {(*sorted(map(str, link)), topology.rate_of(link[0])) for link in topology.links}


def test_records_keep_ports_speeds_and_addresses(cluster):
    topology = load_topology(cluster)
    assert topology.hosts == ["alpha", "beta_mlx5_0", "beta_mlx5_1", UNNAMED]
    assert cables(topology) == {
        ("alpha:2", "west:3", 200e9),
        ("beta_mlx5_0:1", "west:9", 100e9),
        (f"{QUANTUM}:7", "west:30", 100e9),
        (f"{QUANTUM}:2", "beta_mlx5_1:1", 54_545_454_544),  # 4 x 14.0625 Gb/s x 64/66
        (f"{QUANTUM}:11", f"{UNNAMED}:1", 2e9),
    }
    assert topology.details["west"] == ("MF0;west:MQM8700/U1", 0xA0, 37)
    assert topology.addresses[End("west", 0)] == IbAddress(0xA0, lid=1)
    assert topology.addresses[End("alpha", 2)] == IbAddress(0x12, lid=8, lmc=1)
    assert [note.rpartition(" ")[2] for note in topology.notes] == ["1", "1", "3"]


def test_a_machines_adapters_can_be_one_host(cluster):
    topology = load_topology(cluster, group_adapters=True)
    assert topology.hosts == ["alpha", "beta", UNNAMED]
    assert topology.peers["beta"] == [End("west", 9), End(QUANTUM, 2)]
    assert topology.addresses[End("beta", 2)].lid == 12


def test_the_ports_dialect():
    topology = parse_topology(
        'DR path slid 0; dlid 0; 0 -> new Channel Adapter {10} portnum 1 lid 0-0 ""\n'
        "CA 4 1 0x11 4x QDR - SW 1 20 0xa0 ( 'n1 HCA-1' - ' rack - 1 ' )\n"
        "SW 1 21 0xa0 4x DDR - CA 5 2 0x22 ( ' rack - 1 ' - 'n2 HCA-1' )\n"
        "SW 1 36 0xa0 4x ???        ' rack - 1 '\n"
    )
    assert cables(topology) == {("n1:1", "rack_-_1:20", 32e9), ("n2:2", "rack_-_1:21", 16e9)}
    assert topology.port_count("rack_-_1") == 36
    assert topology.addresses[End("n2", 2)] == IbAddress(0x22, lid=5)


def test_an_ibsim_netlist():
    text = 'Switch 8 "s"\n[5] "a"[1] # 2x spare\n[2] "b"[1] # 4xQDR\nHca 1 "a"\nHca 1 "b"\n'
    topology = parse_topology(text)
    assert cables(topology) == {("a:1", "s:5", 32e9), ("b:1", "s:2", 32e9)}
    assert topology.notes == ["cables with no speed: 1"]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "  \r\n ").encode("utf-8-sig"),
        lambda text: text.replace("\t", "\u00a0").encode("utf-16"),
        lambda text: re.sub(r'"(.*?)"', "\x1b[1m\u201c\\1\u201d\x1b[0m", text).encode(),
    ],
)
def test_however_the_file_was_saved(cluster, rewrite):
    expected = cables(load_topology(cluster))
    cluster.write_bytes(rewrite(cluster.read_text()))
    assert cables(load_topology(cluster)) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('a0"[30]', 'a0"[31]', r"line 11: port 7 of 'Quantum.* port 31 .* port 30 .* on line 6"),
        ("[37]", "[38]", "line 7: port 38 is beyond the 37"),
        ("2xHDR", "2xZDR", "line 5: 2xZDR is not a link speed"),
        ('"H-0000000000000030"[1](31)', '"H-000', "line 12: .* is it cut short"),
        ("H-0000000000000030", "gamma", "line 12: 'gamma' has no Switch or Hca line"),
    ],
)
def test_errors_name_the_file_and_line(cluster, old, new, message):
    cluster.write_text(cluster.read_text().replace(old, new))
    with pytest.raises(TopologyError, match=f"cluster.txt: {message}"):
        load_topology(cluster)


def test_a_truncated_gzip_is_refused(cluster):
    cluster.write_bytes(gzip.compress(cluster.read_bytes())[:-20])
    with pytest.raises(TopologyError, match="incomplete gzip"):
        load_topology(cluster)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 1000), st.integers(0, 40), st.text('0189[]"x #()\n-', max_size=4))
def test_a_damaged_file_loads_or_is_refused(cluster, at, length, junk):
    text = cluster.read_text()
    with suppress(TopologyError):
        topology = parse_topology(text[:at] + junk + text[at + length :])
        check_names(topology.hosts + topology.switches)
        assert all(topology.peer_of(far) == near for near, far in topology.links)


@settings(max_examples=100)
@given(st.lists(st.lists(st.text("aA1-/ é", max_size=3) | st.just("all"), min_size=1, max_size=2)))
def test_names_are_always_usable_and_unique(wishes):
    names = unique_names(dict(enumerate(wishes)))
    assert len(names) == len(wishes)
    check_names(list(names.values()))


def test_an_export_reads_back_the_same(cluster):
    for original in (load_topology(cluster), builders.fat_tree(4), builders.rail(3, 2, 2, 2)):
        copy = parse_topology(to_ibnetdiscover(original))
        assert (copy.hosts, cables(copy)) == (original.hosts, cables(original))
        assert original.addresses.items() <= copy.addresses.items()
        assert all(copy.details[name][:2] == each[:2] for name, each in original.details.items())


def test_an_export_has_the_lines_that_ibnetdiscover_printed():
    path = reference("opensm/ft3_k4.minhop.ibnetdiscover")

    def lines(text):
        return {" ".join(line.split()) for line in re.findall(r"^(?:\[|Ca|Switch).*", text, re.M)}

    assert lines(to_ibnetdiscover(load_topology(path))) == lines(path.read_text())


# The counts are those of SOURCES.tsv, less aggregation nodes.
@pytest.mark.parametrize(
    ("name", "hosts", "switches"),
    [
        pytest.param("ibnetdiscover_8192hca_simulated.txt.gz", 8192, 640, marks=pytest.mark.large),
        ("ibnetdiscover_avakas_subnet0.txt", 281, 25),
        ("ibnetdiscover_hdr_director_faked.txt", 10, 8),
        ("ibnetdiscover_ibm_support.txt", 2, 1),
        ("ibnetdiscover_manpage_voltaire.txt", 4, 2),
        ("ibnetdiscover_ndr_dgx_topograph.txt", 542, 40),
        ("ibnetdiscover_nvidia_support.txt", 6, 2),
        ("ibnetdiscover_plafrim2_subnet0.txt", 96, 7),
        ("ibnetdiscover_plafrim2_subnet1.txt", 23, 1),
        ("ibnetdiscover_plafrim_subnet0.txt", 125, 9),
        ("ibsim_netlist_clos.txt", 18, 10),
    ],
)
def test_other_peoples_clusters_load(name, hosts, switches):
    topology = load_topology(reference(f"public/topologies/{name}"))
    topology.check_connected()
    check_names(topology.hosts + topology.switches)
    assert (len(topology.hosts), len(topology.switches)) == (hosts, switches)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ibnetdiscover_incomplete_topograph.txt", "lists no cable"),
        ("ibnetdiscover_oracle_docs.txt", "at least two hosts"),
        ("ibnetdiscover_ports_mode.txt", "p0001 has no path to o0001"),
        ("ibnetdiscover_ports_mode_2.txt", "at least two hosts"),
        ("lft_ibroute_plafrim2_subnet1.txt", "holds forwarding tables"),
    ],
)
def test_the_rest_cannot_carry_traffic(name, reason):
    path = reference(f"public/topologies/{name}")
    with pytest.raises(TopologyError, match=reason):
        load_topology(path).check_connected()
