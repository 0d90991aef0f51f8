"""setup.py's lists and edits, without compiling: whatever misses must fail the build."""

import ast
import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.environment import REPOSITORY

DESTRUCTOR = """static void
packet___Packet_dealloc(PacketObject *self)
{
    CPy_TRASHCAN_BEGIN(self, packet___Packet_dealloc)
    Py_TYPE(self)->tp_free((PyObject *)self);
    CPy_TRASHCAN_END(self)
}
"""
TRACKED_DESTRUCTOR = DESTRUCTOR.replace("{\n", "{\n    PyObject_GC_UnTrack(self);\n")


@pytest.fixture
def build(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    return SimpleNamespace(**runpy.run_path("setup.py"))


@pytest.fixture
def generate(build, monkeypatch, tmp_path):
    def write(module, python, c):
        monkeypatch.chdir(tmp_path)
        for path, text in ((Path(module), python), (build.c_file(Path(module)), c)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return build.c_file(Path(module))

    return write


def outline_of_core(build):
    """The first line of each method, as mypyc would write it."""
    return "".join(f"{name}();\n" for name in build.COLD_RUNTIME) + "".join(
        f"char CPyDef_{path.stem}___{owner.name}___{method.name}(PyObject *self) {{\n"
        for path, unit in build.unit_of_modules().items()
        if unit == "core"
        for owner in ast.parse(path.read_text()).body
        if isinstance(owner, ast.ClassDef)
        for method in owner.body
        if isinstance(method, ast.FunctionDef)
    )


def test_every_listed_path_and_hint_matches_the_source(build):
    declarations = build.hints(outline_of_core(build))
    assert "CPyDef_events___Engine____run_busiest __attribute__((flatten));" in declarations


@pytest.mark.parametrize("name", ["core", "uncompiled"])
def test_a_path_that_matches_nothing_fails(build, name):
    build.UNITS.get(name, build.UNCOMPILED).append("emu/moved/*.py")
    with pytest.raises(SystemExit, match=r"no module matches emu/moved/\*\.py"):
        build.unit_of_modules()


@pytest.mark.parametrize("name", ["_run_busiest", "CPy_DecRef"])
def test_a_hint_that_matches_nothing_fails(build, name):
    with pytest.raises(SystemExit, match=name):
        build.hints(outline_of_core(build).replace(name, "renamed"))


def test_a_module_without_its_c_fails(build):
    library = SimpleNamespace(sources=[f"build/{name}" for name in build.CORE_RUNTIME])
    with pytest.raises(SystemExit, match=r"did not write .*__native_emu___x\.c"):
        build.write_units(library, {Path("emu/x.py"): "core"})


def test_only_acyclic_classes_lose_the_trashcan(build, generate):
    source = generate("packet.py", "@mypyc_attr(acyclic=True)", TRACKED_DESTRUCTOR + DESTRUCTOR)
    build.free_acyclic_objects_at_once(Path("packet.py"))
    edited = source.read_text().removeprefix(TRACKED_DESTRUCTOR)
    assert "TRASHCAN" not in edited and "tp_free" in edited


def test_a_destructor_in_another_form_fails(build, generate):
    generate("packet.py", "@mypyc_attr(acyclic=True)", DESTRUCTOR.replace("CPy_", "Py_"))
    with pytest.raises(SystemExit, match="0 matches"):
        build.free_acyclic_objects_at_once(Path("packet.py"))


def test_a_prefetch_in_another_form_fails(build, generate):
    generate("emu/engine/prefetch.py", "", "char CPyDef_prefetch___prefetch(CPyTagged address) {")
    with pytest.raises(SystemExit, match="0 matches"):
        build.fill_in_prefetch()


def test_a_reference_goes_uncounted_only_around_id_alone(build, generate):
    counted = "    CPy_INCREF(r1);\n{}    CPy_DECREF(r1);\n"
    taken = "    r2 = CPyTagged_Id(r1);\n"
    kept = counted.format(taken + "    f(r1);\n") + counted.format("CPyL1: ;\n" + taken)
    source = generate("port.py", "", kept + counted.format(taken))
    build.take_ids_without_touching([Path("port.py")])
    assert source.read_text() == kept + taken
    with pytest.raises(SystemExit, match="no module has a match"):
        build.take_ids_without_touching([Path("port.py")])


def test_the_build_pins_mypy():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    assert any(each.startswith("mypy==") for each in project["build-system"]["requires"])
