"""Compiles the per-packet modules with mypyc. Without a C compiler, they run as they are.

The generated C is edited, so pyproject.toml pins mypy, and the build fails if a path, a hint or an
edit below matches nothing. tests/install/test_build.py checks the lists without compiling.
"""

import os
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# What is compiled, in four units of C that build side by side. A file joins the first that has it.
UNITS = {
    # What every packet of RC runs through. Functions are inlined only within a unit.
    "core": [
        "emu/engine/*.py",
        "emu/fabric/*.py",
        "emu/nic/driver.py",
        "emu/nic/host_interface.py",
        "emu/nic/nic.py",
        "emu/nic/queue_pair_driver.py",
        "protocols/flow_control/credits.py",
        "protocols/randomness.py",
        "protocols/transport/infiniband/context.py",
        "protocols/transport/infiniband/halves.py",
        "protocols/transport/infiniband/placement.py",
        "protocols/transport/infiniband/queue_pair.py",
        "protocols/transport/infiniband/rc/re*.py",
        "protocols/transport/infiniband/segmentation.py",
        "protocols/transport/work.py",
        "protocols/wire/packet.py",
    ],
    "transports": [
        "emu/transports/*/driver.py",
        "emu/workloads/collectives/nccl/lanes.py",
        "emu/workloads/collectives/operation.py",
        "emu/workloads/interconnect.py",
        "emu/workloads/process.py",
        "emu/workloads/usage.py",
        "protocols/congestion/**/*.py",
        "protocols/transport/**/*.py",
        "protocols/wire/multipath/packets.py",
    ],
    "rest": [
        "controller/routing/*.py",
        "emu/faults/packet_faults.py",
        "emu/nic/*.py",
        "emu/results/capture/pcapng.py",
        "emu/results/capture/recorder.py",
        "emu/transports/*/faults.py",
        "emu/transports/tcp/stack.py",
        "emu/workloads/collectives/aggregation.py",
        "protocols/*.py",
        "protocols/flow_control/*.py",
        "protocols/wire/**/*.py",
        "rdmalab/analysis/capture/records.py",
    ],
    # What each message of a user's command runs through.
    "commands": [
        "emu/workloads/commands/dma.py",
        "emu/workloads/commands/doorbell.py",
        "emu/workloads/commands/linux.py",
        "emu/workloads/commands/queue*.py",
        "emu/workloads/commands/scheduler.py",
        "emu/workloads/commands/tasks.py",
    ],
}
OPTIMISATION = {"core": "-O2", "transports": "-O2", "rest": "-O1", "commands": "-O1"}
# These are off the packets' path, or use Python that mypyc does not speed up.
UNCOMPILED = [
    "emu/engine/memory.py",
    "emu/fabric/addresses.py",
    "emu/fabric/deadlock.py",
    "emu/nic/rdma_cm.py",
    "emu/nic/verbs.py",
    "protocols/records.py",
    # Written as users' congestion controls are, in plain Python.
    "protocols/congestion/dctcp.py",
    "protocols/congestion/hpcc.py",
    "protocols/congestion/plugin.py",
    "protocols/congestion/registry.py",
    "protocols/congestion/swift.py",
    "protocols/congestion/timely.py",
    "protocols/wire/**/administration.py",
    "protocols/wire/**/arp.py",
    "protocols/**/cm.py",
    "protocols/wire/**/datagram.py",
    "protocols/wire/**/lldp.py",
    "protocols/wire/**/mad.py",
]
# Error paths make compiled functions look too large to inline, so the C compiler is told: a
# `flatten` method absorbs all that it calls, except the `noinline` ones. All are in the core unit.
# gcc may take the code after a `cold` call for cold too: a profile then shows it as `NAME.cold`.
HINTS = {
    "flatten": {
        "Engine": "_run_busiest _serve_all_but_one _hold_later_arrival",
        "Heap": "move_up sink_first",
        "DelayLine": "expire",
        "Agenda": "expire",
        "Frame": "fire prefetch prefetch_more",
        "Port": "fire transmit prefetch prefetch_more _send_control",
        "EthernetSwitchPort": "admit release _admit_lossy clear_to_send",
        "InfinibandPort": "admit release clear_to_send",
        "Switch": "on_frame prefetch_arrival",
        "Nic": "on_frame pull send_along queue_for_turn",
        "QueuePairDriver": "on_packet take_turn _follow_up",
        "Context": "packet",
        "Requester": "next_packet on_response",
        "Responder": "on_expected",
    },
    "noinline": {
        "Engine": "_run_busiest _serve_all_but_one _step_with_heaps _hold_later_arrival",
        "_Fifo": "_look_far_ahead",
        "Heap": "move_up sink_first",
        "Port": "transmit _send_control _receive_other _arbitrate _change_lane _count_sending_lane",
        "EthernetSwitchPort": "_admit_lossy _consider_trimming",
        "InfinibandPort": "_stall",
        "Arbiter": "choose",
        "Switch": "_on_miss",
        "Nic": "send_along",
        "Driver": "complete",
        "QueuePairDriver": "_follow_up",
        "Context": "packet",
        "Requester": "_on_data",
        "Responder": "_execute",
    },
    "noinline, cold": {
        "Engine": "line _choose_busiest",
        "Heap": "_grow",
        "LinkTiming": "of_size",
        "HookChain": "on_transmit on_receive on_blocked next_control_packet",
        "Arbiter": "charge",
        "Port": "lane_of record_drop _note_peer count_lost",
        "EthernetSwitchPort": "_is_too_long _admit_to_headroom _pause _release_paused",
        "InfinibandPort": "_is_too_long",
        "Nic": "_admits _note_driver",
        "QueuePairDriver": "time_unsent",
        "QueuePair": "move_to _is_from_peer",
        "Requester": "_on_receiver_not_ready",
        "Responder": "_on_duplicate _fail",
    },
}
# Of mypyc's runtime library.
CORE_RUNTIME = ["int_ops.c", "list_ops.c"]
COLD_RUNTIME = ["CPy_AddTraceback", "CPy_TypeErrorTraceback", "CPy_AttributeError", "CPy_DecRef"]
C_FLAGS = [
    "-ffp-contract=off",  # a fused multiply-add rounds differently from Python
    "-fno-tree-vectorize",  # reading two fields as one stalls if either was just written
    "-fvisibility=hidden",  # else nothing may be inlined
]
# Comes before each unit. What runs once, on import, is a sixth of the code, so is not optimised.
PRELUDE = """#include "__native_rdmalab.h"
#include "__native_internal_rdmalab.h"
#ifdef __clang__
#define RUNS_ONCE __attribute__((optnone, noinline))
#else
#define RUNS_ONCE __attribute__((optimize("O0")))
#endif
"""
# The runtime's `id` is two calls into another unit.
INLINE_ID = """#if SIZEOF_VOID_P == 8
#define CPyTagged_Id(object) ((CPyTagged)(object) << 1)
#endif
"""
# Counting references to None would make every event wait for the last to write that one count.
# Python 3.12 stopped counting them. Before it, a huge count lets the core unit do the same.
IMMORTAL_NONE = """#if PY_VERSION_HEX < 0x030C0000 && SIZEOF_VOID_P == 8
__attribute__((constructor)) static void make_none_immortal(void) {
    Py_SET_REFCNT(Py_None, (Py_ssize_t)1 << 61);
}
#undef CPy_INCREF
#undef CPy_DECREF
#define CPy_INCREF(p) do { if ((PyObject *)(p) != Py_None) Py_INCREF(p); } while (0)
#define CPy_DECREF(p) do { if ((PyObject *)(p) != Py_None) Py_DECREF(p); } while (0)
#endif
"""
BUILD = Path("build")
LIBRARY = BUILD / "__native_rdmalab.c"


def fail(reason: str) -> NoReturn:
    sys.exit(f"error: setup.py: {reason}. RDMALAB_COMPILE=0 installs rdmalab uncompiled")


def matching(pattern: str) -> list[Path]:
    paths = sorted(path for path in Path().glob(pattern) if path.name != "__init__.py")
    return paths or fail(f"no module matches {pattern}")


def unit_of_modules() -> dict[Path, str]:
    uncompiled = {path for pattern in UNCOMPILED for path in matching(pattern)}
    units: dict[Path, str] = {}
    for unit, patterns in UNITS.items():
        for path in (path for pattern in patterns for path in matching(pattern)):
            if path not in uncompiled:
                units.setdefault(path, unit)
    return units


def c_file(module: Path) -> Path:
    return BUILD / f"__native_{'___'.join(module.with_suffix('').parts)}.c"


def edit(module: Path, pattern: str, replacement: str, count: int) -> None:
    source = c_file(module)
    text, found = re.subn(pattern, replacement, source.read_text(encoding="utf-8"))
    if found != count:
        fail(f"{source} has {found} matches of {pattern}, not {count}; is mypy the pinned version?")
    source.write_text(text, encoding="utf-8")


def fill_in_prefetch() -> None:
    """Gives an empty function of ours its one instruction."""
    opening = r"___prefetch\(int64_t (\w+)\) \{"
    edit(Path("emu/engine/prefetch.py"), opening, r"\g<0> __builtin_prefetch((void *)\1);", 1)


def fill_in_arenas() -> None:
    opening = r"char \w+___use_huge_arenas\(void\) \{"
    filled = r'#include "../emu/engine/arenas.h"\n\g<0> use_huge_arenas();'
    edit(Path("emu/engine/arenas.py"), opening, filled, 1)


def take_ids_without_touching(modules: list[Path]) -> None:
    """Counting a reference around `id` would wait for the very memory that is to be prefetched."""
    counted = r" *CPy_INCREF\w*\((\w+)\);\n(.* = CPyTagged_Id\(\1\);\n) *CPy_DECREF\w*\(\1\);\n"
    found = 0
    for source in map(c_file, modules):
        text, count = re.subn(counted, r"\2", source.read_text(encoding="utf-8"))
        source.write_text(text, encoding="utf-8")
        found += count
    if not found:
        fail(f"no module has a match of {counted}; is mypy the pinned version?")


def free_acyclic_objects_at_once(module: Path) -> None:
    """Takes CPython's trashcan out of the destructor of each class marked `acyclic`.

    The trashcan links objects by their GC header. These have none, so freeing a long chain of
    objects would overwrite a neighbour in memory.
    """
    untracked = r"(_dealloc\(.*\n\{\n(?:(?!.*(?:GC_UnTrack|TRASHCAN)).*\n)*)"
    trashcan = untracked + r" *CPy_TRASHCAN_BEGIN\(.*\n((?:.*\n)*?) *CPy_TRASHCAN_END\(.*\n"
    edit(module, trashcan, r"\1\2", module.read_text(encoding="utf-8").count("acyclic=True"))


def hints(core: str) -> str:
    """Declares functions of the core unit's C again, with attributes."""
    defined = re.findall(r"\b(CPyDef_\w+)\(.*\) \{$", core, re.MULTILINE)
    hinted = [(name, "cold") for name in [*COLD_RUNTIME, "_Py_Dealloc"]]
    for name in COLD_RUNTIME:
        if f"{name}(" not in core:
            fail(f"the core unit never calls {name}")
    for attribute, classes in HINTS.items():
        for owner, methods in classes.items():
            for method in methods.split():
                names = [name for name in defined if name.endswith(f"___{owner}___{method}")]
                if len(names) != 1:
                    fail(f"HINTS has {owner}.{method}, of which the core unit has {len(names)}")
                hinted.append((names[0], attribute))
    lines = [f"__typeof__({name}) {name} __attribute__(({hint}));" for name, hint in hinted]
    return "\n".join(lines) + "\n"


def write_units(library: Extension, modules: dict[Path, str]) -> None:
    units = {c_file(module): unit for module, unit in modules.items()}
    units |= {BUILD / name: "core" for name in CORE_RUNTIME}
    sources = sorted(set(map(Path, library.sources)) - {LIBRARY})
    if absent := units.keys() - sources:
        fail(f"mypyc did not write {min(absent)}")
    for unit in UNITS:
        members = [source for source in sources if units.get(source, "rest") == unit]
        code = "".join(each.read_text(encoding="utf-8") for each in members)
        text = PRELUDE + (INLINE_ID if unit != "rest" else "")
        for name in re.findall(r"^char (\w+___top_level__)\(void\) \{$", code, re.MULTILINE):
            text += f"char {name}(void) RUNS_ONCE;\n"
        if unit == "core":
            text += IMMORTAL_NONE + hints(code)
        text += "".join(f'#include "{source.name}"\n' for source in members)
        (BUILD / f"unit_{unit}.c").write_text(text, encoding="utf-8")


class OptionalBuild(build_ext):
    """All of the extensions or none, since compiled modules call each other directly."""

    def run(self) -> None:
        self.parallel = os.cpu_count()
        try:
            super().run()
        except Exception as error:  # no compiler, or no headers for Python
            print(f"warning: rdmalab will run uncompiled, and slower: {error}", file=sys.stderr)
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)
            self.extensions = []
        else:
            self._build_verbs_library()

    def _build_verbs_library(self) -> None:
        """Without it, the first run of a command compiles it."""
        package = Path("emu/workloads/commands")
        build = runpy.run_path(str(package / "build.py"))
        try:
            build["compile_library"](self.build_lib / package / "library")
        except build["Unavailable"] as error:
            print(f"warning: rdmalab cannot run commands yet: {error}", file=sys.stderr)

    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "unix":
            extension.extra_compile_args = [*extension.extra_compile_args, *C_FLAGS]
            if len(extension.sources) > 1:
                self._compile_units(extension)
            # What is left only sets modules up.
            extension.extra_compile_args.append("-O0")
        super().build_extension(extension)

    def _compile_units(self, library: Extension) -> None:
        def compile_unit(unit: str) -> list[str]:
            return self.compiler.compile(
                [str(BUILD / f"unit_{unit}.c")],
                output_dir=self.build_temp,
                include_dirs=library.include_dirs,
                extra_postargs=[*library.extra_compile_args, OPTIMISATION[unit]],
            )

        with ThreadPoolExecutor(self.parallel) as pool:
            objects = [path for each in pool.map(compile_unit, UNITS) for path in each]
        library.extra_objects, library.sources = objects, [str(LIBRARY)]


def extensions() -> list[Extension]:
    if "bdist_wheel" not in sys.argv or os.environ.get("RDMALAB_COMPILE") == "0":
        return []
    from mypyc.build import mypycify

    modules = unit_of_modules()
    arguments = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    arguments.append("--no-site-packages")  # reading other libraries would double the time
    arguments.append("--platform=linux")  # commands run nowhere else, but must compile there too
    arguments += sorted(map(str, modules))
    try:
        made = mypycify(arguments, debug_level="0", group_name="rdmalab", multi_file=True)
    except SystemExit:
        fail("mypyc did not accept the source")
    for module in modules:
        free_acyclic_objects_at_once(module)
    take_ids_without_touching(list(modules))
    if os.name == "posix":  # the rest is for gcc and clang
        fill_in_prefetch()
        fill_in_arenas()
        write_units(next(each for each in made if len(each.sources) > 1), modules)
    return made


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": OptionalBuild})
