"""No command destroys a user's file, and a build follows every file that a compile reads."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vela_lite
from tests.support.environment import ROOT, require_tools
from tests.support.folders import call, contents, running_sum, saved, vela_lite_command
from tests.support.models import ModelBuilder
from vela_lite import RefusedError
from vela_lite.emit import folder as writer
from vela_lite.files_read import recording_reads


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(running_sum(), Path("net.tflite"))
    m = ModelBuilder()
    saved(m.graph(m.dense(m.input((1, 16), "float32"), 4)), Path("float.tflite"))
    np.save("in.npy", np.random.default_rng(0).normal(size=(4, 1, 16)).astype(np.float32))
    np.save("labels.npy", np.arange(4))


def compile_(**options):
    return vela_lite.compile("net.tflite", "portable", "out", **options)


def assert_refused_without_a_change(action, message):
    before = contents(Path())
    with pytest.raises(RefusedError, match=message):
        action()
    assert contents(Path()) == before


@pytest.mark.parametrize(
    "command",
    [
        lambda: vela_lite.simulate("float.tflite", "in.npy", "float.tflite"),
        lambda: vela_lite.simulate("float.tflite", "in.npy", "out/../in.npy"),
        lambda: vela_lite.simulate("float.tflite", "in.npy", "link"),
        lambda: vela_lite.simulate("out", "out/check/vectors.npz", "out/net.c"),
        lambda: vela_lite.quantise("float.tflite", "in.npy", "float.tflite"),
        lambda: vela_lite.quantise("float.tflite", "in.npy", "in.npy"),
        lambda: vela_lite.quantise("float.tflite", "in.npy", "labels.npy", labels="labels.npy"),
        lambda: vela_lite.quantise(vela_lite.load("float.tflite"), "in.npy", "float.tflite"),
        lambda: compile_(depfile="net.tflite"),
    ],
)
def test_a_command_keeps_its_own_inputs(command):
    compile_()
    Path("link").symlink_to("in.npy")
    assert_refused_without_a_change(command, "is an input of this command")


@pytest.mark.parametrize("depfile", ["out", "out/net.c", "out/check", "out/check/files.txt", "out/net.h/d"])
def test_the_dependency_file_replaces_no_part_of_the_folder(depfile):
    assert_refused_without_a_change(lambda: compile_(depfile=depfile), "would replace a part of out")
    compile_(depfile="out/net.d")
    vela_lite.verify("out")


def test_the_command_line_keeps_what_it_read_before_the_function_began(tmp_path):
    model, samples = tmp_path / "float.tflite", tmp_path / "in.npy"
    vela_lite.compile(model, "portable", tmp_path / "out", name="net")
    before = contents(tmp_path)
    arguments = ("--target", "portable", "--name", "net", "--calibration", samples, "-o", tmp_path / "out")
    done = vela_lite_command("compile", tmp_path / "out/check/model.tflite", *arguments)
    assert (done.returncode, "is an input of this command" in done.stderr) == (2, True)
    assert contents(tmp_path) == before


def test_a_folder_compiles_again_from_the_model_that_it_holds():
    compile_()
    vela_lite.compile("out/check/model.tflite", "cortex-m4", "out", name="net")
    assert Path("out/check/model.tflite").read_bytes() == Path("net.tflite").read_bytes()


def test_a_pipe_stays_a_pipe():
    os.mkfifo("out")
    assert_refused_without_a_change(
        lambda: vela_lite.simulate("float.tflite", "in.npy", "out"), "no.* ordinary"
    )
    assert_refused_without_a_change(lambda: compile_(force=True), "not a folder")
    assert Path("out").is_fifo()


def test_another_model_needs_force_and_a_retrained_one_does_not():
    compile_()
    assert_refused_without_a_change(lambda: compile_(name="other"), "holds the model net.*--force")
    saved(running_sum(seed=1), Path("net.tflite"))
    compile_()
    compile_(name="other", force=True)
    assert sorted(path.name for path in Path("out").glob("*.c")) == ["other.c", "other_data.c"]


@pytest.mark.parametrize("file", ["CMakeLists.txt", "net.c", "zephyr/Kconfig"])
def test_an_edit_needs_force(file):
    compile_(packages=["zephyr"])
    Path("out", file).write_text(Path("out", file).read_text() + "\n/* mine */\n")
    assert_refused_without_a_change(compile_, f"{file} in .* changed.*--force")
    compile_(force=True)
    assert not [content for content in contents(Path("out")).values() if b"mine" in content]


def test_a_checkout_on_windows_and_a_deleted_file_are_no_edits():
    compile_()
    for path in (*Path("out").glob("*.[ch]"), *Path("out").rglob("*.txt")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    Path("out/report.html").unlink()
    vela_lite.compile("net.tflite", "cortex-m4", "out")


def released_folder():
    shutil.unpack_archive(ROOT / "tests/stored/format1.tar.xz", "released", filter="data")
    Path("released/cortex-m4/running_sum").rename("out")


@pytest.mark.parametrize("earlier", [released_folder, lambda: compile_(name="running_sum")])
def test_a_path_that_was_added_to_the_listing_is_left_alone(earlier):
    earlier()
    Path("out/main.c").write_text("mine")
    with Path("out/check/files.txt").open("a") as listing:
        listing.write("main.c\n")
    compile_(name="running_sum")
    assert Path("out/main.c").read_text() == "mine"


def test_a_name_in_the_listing_that_no_file_could_have_is_passed_over():
    compile_()
    with Path("out/check/files.txt").open("a") as listing:
        listing.write(f"{'0' * 16}  {'x' * 300}\n")
    assert vela_lite.verify("out").samples


def test_a_released_folder_is_guarded_too():
    released_folder()
    assert_refused_without_a_change(compile_, "holds the model running_sum")
    Path("out/CMakeLists.txt").write_text("mine")
    os.utime("out/CMakeLists.txt", (Path("out/check/files.txt").stat().st_mtime + 1,) * 2)
    assert_refused_without_a_change(lambda: compile_(name="running_sum"), "CMakeLists.txt in .* changed")


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_compiles_at_once_one_is_refused(monkeypatch, exists):
    def slow_move(moves):
        time.sleep(0.1)
        move_all(moves)

    def write(name):
        try:
            writer.write_folder(Path("out"), name, {f"{name}_kernels.h": name, "report.json": name})
        except RefusedError as error:
            return str(error)
        return name

    move_all = writer._move_all
    monkeypatch.setattr(writer, "_move_all", slow_move)
    if exists:
        Path("out").mkdir()
    with ThreadPoolExecutor() as pool:
        winner, refusal = sorted(pool.map(write, "ab"), key=len)
    assert f"holds the model {winner}" in refusal
    assert set(contents(Path("out"))) == {f"{winner}_kernels.h", "report.json", "check/files.txt"}


CUSTOM = """import vela_lite
rotate = vela_lite.CustomOperator("Rotate", "rotate.c", "rotate", None)
"""


def test_the_dependency_file_lists_all_that_was_read(tmp_path):
    Path("a #1$.toml").write_text('format = 1\nextends = "ethos-u55-128"\n')
    Path("board.toml").write_text('format = 1\nextends = "a #1$.toml"\n')
    Path("vela.ini").write_text("[Memory_Mode.Mine]\nconst_mem_area=Axi1\narena_mem_area=Axi0\n")
    Path("custom.py").write_text(CUSTOM)
    options = {"--target": "board.toml", "--config": "vela.ini", "--calibration": "in.npy"}
    options |= {"--custom": "custom.py", "-o": "out", "--depfile": "out.d"}
    arguments = [word for option, file in options.items() for word in (option, tmp_path / file)]
    done = vela_lite_command("compile", tmp_path / "float.tflite", "--memory-mode", "Mine", *arguments)
    assert done.returncode == 0, done.stderr
    target, *sources = (line.strip(" \\") for line in Path("out.d").read_text().splitlines())
    assert target.endswith(".c:")
    read = ["float.tflite", "board.toml", r"a\ \#1$$.toml", "vela.ini", "in.npy", "custom.py"]
    assert {f"{tmp_path}/{file}" for file in read} <= set(sources)


def test_the_dependency_file_lists_a_folder_of_samples_so_that_a_new_one_counts(tmp_path):
    m = ModelBuilder()
    saved(m.graph(m.conv(m.input((1, 4, 4, 3), "float32"), 4)), Path("image.tflite"))
    Path("photos").mkdir()
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save("photos/a.png")
    with recording_reads():
        vela_lite.quantise("image.tflite", "photos", scale=1 / 255)
        compile_(depfile="out.d")
    assert {f"{tmp_path}/photos", f"{tmp_path}/photos/a.png"} <= set(Path("out.d").read_text().split())


@pytest.mark.parametrize("generator", ["Unix Makefiles", pytest.param("Ninja", marks=pytest.mark.slow)])
def test_cmake_compiles_again_when_an_indirect_input_changes(generator):
    require_tools("ninja" if generator == "Ninja" else "make")
    Path("my base.toml").write_text('format = 1\nextends = "portable"\n')
    Path("board.toml").write_text('format = 1\nextends = "my base.toml"\n')
    Path("CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.16)
        project(firmware C)
        include("{vela_lite.cmake_module()}")
        vela_lite_add_model(kws MODEL float.tflite TARGET board.toml OPTIONS --calibration in.npy)""")
    launcher = Path("vela-lite").absolute()
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m vela_lite "$@"\n')
    launcher.chmod(0o755)
    call("cmake", "-B", "build", "-G", generator, f"-DVELA_LITE_EXECUTABLE={launcher}")

    def compiles():
        return "Compiling the model" in call("cmake", "--build", "build")

    assert compiles()
    for file in ("in.npy", "my base.toml"):
        assert not compiles()
        Path(file).touch()
        assert compiles()
