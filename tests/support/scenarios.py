"""Scenarios as dicts, short enough to read in a test."""

FABRICS = ["infiniband", "roce", "roce-pfc", "roce-lossy"]
WIRES = ["infiniband", "roce"]


def scenario(topology, *workloads, faults=(), **tables):
    """100 Gb/s, 1 us links and the ideal profile, unless the tables say otherwise."""
    tables["fabric"] = {"profile": "ideal", **tables.get("fabric", {})}
    return {"topology": topology, "workload": list(workloads), "fault": list(faults), **tables}


def star(hosts, **keys):
    return {"kind": "star", "hosts": hosts, **keys}


def leaf_spine(leaves=4, spines=2, hosts_per_leaf=4, **keys):
    shape = {"leaves": leaves, "spines": spines, "hosts_per_leaf": hosts_per_leaf}
    return {"kind": "leaf-spine", **shape, **keys}


def flow(size, src="h0", dst="h1", **keys):
    return {"kind": "flow", "src": src, "dst": dst, "size": size, **keys}


def incast(senders, size, **keys):
    return {"kind": "incast", "senders": senders, "size": size, **keys}


def permutation(size, **keys):
    return {"kind": "permutation", "size": size, **keys}


def drop(source, target, **keys):
    return {"kind": "drop", "link": [source, target], **keys}


def withhold(message, **keys):
    return {"kind": "withhold", "message": message, **keys}


def storm(host="h1", **keys):
    return {"kind": "pause-storm", "host": host, **keys}


def every_fault(*link):
    chance = {"link": list(link), "both_ways": True, "match": "any", "probability": 0.04}
    faults = [{"kind": kind, **chance} for kind in ("drop", "corrupt", "mark", "duplicate")]
    return [*faults, {"kind": "delay", "by": "2us", **chance}]
