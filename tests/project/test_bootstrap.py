"""The bootstrap, with the real pip, on a tiny project and local indexes of tiny wheels. Nothing here uses a network."""

import importlib.util
import os
import shutil
import socket
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from rlbook.course import book

HERE = "py3-none-any"
ELSEWHERE = "cp311-cp311-win_amd64" if os.name == "posix" else "cp311-cp311-manylinux_2_28_x86_64"
OTHER_PYTHON = "py312-none-any" if sys.version_info < (3, 12) else "cp311-none-any"
PROJECT = """\
# "torch>=2.8"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """\
import shutil

def build_editable(folder, *others, **options):
    shutil.copy("rlbook-1-py3-none-any.whl", folder)
    return "rlbook-1-py3-none-any.whl"
"""


def wheel(folder, name, version, tag=HERE, requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as file:
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        file.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        file.writestr(f"{info}/RECORD", "")


def publish(index, name, tags):
    """Put a wheel of each version on a local index, and return its address."""
    for version, tag in tags.items():
        wheel(index / name, name, version, tag)
    links = [f'<a href="{path.name}">{path.name}</a>' for path in (index / name).glob("*.whl")]
    (index / name / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
    return index.as_uri()


@pytest.fixture
def bootstrap(tmp_path, monkeypatch):
    """A copy in a project of its own, on a computer with no GPU, where pip's index is the folder `usual`."""
    (root := tmp_path / "my clone").mkdir()
    shutil.copy(book.ROOT / "bootstrap.py", root)
    (root / "constraints.txt").write_text("torch==2.13.0\n")
    (root / "pyproject.toml").write_text(PROJECT)
    (root / "backend.py").write_text(BACKEND)
    wheel(root, "rlbook", "1", requires=["torch>=2.8"])
    spec = importlib.util.spec_from_file_location("bootstrap", root / "bootstrap.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.CPU_INDEX = (tmp_path / "cpu").as_uri()
    module.has_nvidia_gpu = lambda: False
    module.long_paths_enabled = lambda: True
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "usual").as_uri())
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return module


@pytest.fixture
def ready(bootstrap, tmp_path, monkeypatch):
    """The same with a .venv, which borrows our pip, since installing one takes seconds."""
    venv.create(bootstrap.VENV, symlinks=os.name == "posix")
    bootstrap.STAMP.write_text("")
    shutil.copytree(Path(pip.__file__).parent, tmp_path / "borrowed/pip")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "borrowed"))
    return bootstrap


def torch_of(bootstrap):
    return bootstrap.installed()["torch"].stem.removeprefix("torch-")


@pytest.mark.parametrize(
    ("offered", "taken"),
    [
        (["2.16.0", "2.13.0", "2.9.1"], "2.13.0"),
        (["2.11.0", "2.9.1", "2.2.2"], "2.11.0"),  # macOS 13
        (["2.16.0", "2.15.0"], "2.15.0"),  # Python 3.15
        (["2.2.2"], None),  # an Intel Mac
        ([], None),
    ],
)
def test_the_version_nearest_to_the_tested_one_is_taken(bootstrap, offered, taken):
    assert bootstrap.nearest(offered) == taken


def test_the_projects_own_files_give_a_floor_and_a_tested_version(bootstrap):
    bootstrap.ROOT = book.ROOT
    tested = bootstrap.torch_in("constraints.txt", "==")
    assert bootstrap.nearest(["1.0", tested, "99.0"]) == tested


def test_another_torch_is_installed_where_the_tested_one_has_no_wheel(ready, tmp_path, capsys):
    publish(tmp_path / "usual", "torch", {"2.13.0": ELSEWHERE, "2.15.0": HERE, "2.16.0": HERE})
    ready.install("", None)
    assert torch_of(ready) == "2.15.0" and "rlbook" in ready.installed()
    assert "torch 2.13.0 has no wheel for Python 3." in capsys.readouterr().out
    shutil.rmtree(tmp_path / "usual")
    ready.install("", None)  # the second start needs no index
    assert capsys.readouterr().out == ""


def test_a_missing_wheel_is_not_blamed_on_the_network(ready, tmp_path):
    publish(tmp_path / "usual", "torch", {"2.13.0": ELSEWHERE, "2.12.0": OTHER_PYTHON, "2.2.2": HERE})
    with pytest.raises(SystemExit, match=r"(?s)needs torch 2\.8 or newer.*no such wheel for Python 3\.") as stop:
        ready.install("", None)
    assert "network" not in str(stop.value) and "one of these Pythons" in str(stop.value)


@pytest.mark.parametrize(("platform", "advice"), [("macOS-14.5-x86_64", "Intel Macs"), ("win-arm64", "x64")])
def test_a_system_with_no_torch_is_told_what_to_do(bootstrap, platform, advice):
    assert advice in bootstrap.way_out(platform, None)


def test_another_package_with_no_wheel_is_named(ready, tmp_path, capsys):
    publish(tmp_path / "usual", "torch", {"2.13.0": HERE})
    publish(tmp_path / "usual", "drawing", {"1": ELSEWHERE})
    wheel(ready.ROOT, "rlbook", "1", requires=["drawing"])
    with pytest.raises(SystemExit, match="no suitable wheel for Python 3"):
        ready.install("", None)
    assert "found for drawing" in capsys.readouterr().err


def test_an_extra_with_no_wheel_is_left_out_and_the_other_is_installed(ready, tmp_path, capsys):
    publish(tmp_path / "usual", "torch", {"2.13.0": HERE})
    publish(tmp_path / "usual", "box2d", {"2": OTHER_PYTHON})
    publish(tmp_path / "usual", "mujoco", {"4": HERE})
    extras = [f'{name}; extra == "{name}"\nProvides-Extra: {name}' for name in ready.SHOWPIECES]
    wheel(ready.ROOT, "rlbook", "1", requires=["torch>=2.8", *extras])
    ready.install("", None)
    assert {"rlbook", "mujoco"} <= ready.installed().keys() and "box2d" not in ready.installed()
    assert "Box2D has no wheel" in capsys.readouterr().out


def test_an_index_that_cannot_be_reached_is_blamed_on_the_network(ready, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(SystemExit, match="Check the network"):
            ready.install("", None)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the usual torch is a CPU build")
class TestTheCpuBuild:
    @pytest.fixture(autouse=True)
    def indexes(self, tmp_path):
        publish(tmp_path / "usual", "torch", {"2.13.0": HERE})
        publish(tmp_path / "cpu", "torch", {"2.13.0+cpu": HERE, "2.16.0+cpu": HERE})

    def test_is_the_default(self, ready, monkeypatch):
        with monkeypatch.context() as unconfigured:
            unconfigured.delenv("PIP_INDEX_URL")
            assert ready.wants_cpu_build()
        ready.has_own_source = lambda: False  # so that the folder `usual` stands for the public index
        ready.install("", None)
        assert torch_of(ready) == "2.13.0+cpu"

    def test_gives_way_to_a_gpu(self, ready):
        ready.has_own_source = lambda: False
        ready.has_nvidia_gpu = lambda: True
        assert ready.choose_torch(None) == ("2.13.0", None)

    def test_gives_way_to_torch_index(self, ready, tmp_path):
        ready.has_own_source = lambda: False
        ready.install("", publish(tmp_path / "mine", "torch", {"2.13.0+cu130": HERE}))
        assert torch_of(ready) == "2.13.0+cu130"

    def test_gives_way_to_a_folder_of_wheels(self, ready, tmp_path, monkeypatch):
        wheel(tmp_path / "wheels", "torch", "2.13.0+mine")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
        ready.install("", None)
        assert torch_of(ready) == "2.13.0+mine"

    @pytest.mark.parametrize("setting", ["global.index-url", "global.extra-index-url", "install.find-links"])
    def test_gives_way_to_a_configuration_file(self, ready, tmp_path, monkeypatch, setting):
        section, name = setting.split(".")
        (tmp_path / "pip.conf").write_text(f"[{section}]\n{name} = {(tmp_path / 'mine').as_uri()}\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.delenv("PIP_INDEX_URL")
        assert ready.pip_settings()[name].endswith("/mine") and not ready.wants_cpu_build()

    def test_is_not_needed(self, ready, tmp_path, capsys):
        ready.has_own_source = lambda: False
        shutil.rmtree(tmp_path / "cpu")
        assert ready.choose_torch(None) == ("2.13.0", None)
        assert "several GB" in capsys.readouterr().out


def add_package(bootstrap, name, requested):
    site = next(bootstrap.VENV.glob("**/site-packages"))
    (info := site / f"{name}-1.0.dist-info").mkdir()
    if requested:
        (info / "REQUESTED").touch()
    return info


def blame_another_python(bootstrap, description):
    describe = bootstrap.describe
    bootstrap.describe = lambda python: description if python == bootstrap.PYTHON else describe(python)


@pytest.mark.parametrize("description", ["3.99 win-arm64", ""], ids=["another", "gone"])
def test_what_another_python_left_unfinished_is_replaced(ready, description):
    left = [add_package(ready, "torch", requested=True), add_package(ready, "sympy", requested=False)]
    blame_another_python(ready, description)
    ready.prepare_venv()
    assert ready.PYTHON.exists() and not any(path.exists() for path in left)


@pytest.mark.parametrize(("name", "made_here"), [("seaborn", True), ("torch", False)])
def test_a_venv_with_the_users_own_package_is_never_deleted(ready, name, made_here):
    own = add_package(ready, name, requested=True)
    if not made_here:
        ready.STAMP.unlink()
    blame_another_python(ready, "3.99 win-arm64")
    ready.prepare_venv()
    assert "rename" in ready.venv_note()
    blame_another_python(ready, "")
    with pytest.raises(SystemExit, match="Rename it"):
        ready.prepare_venv()
    assert own.exists()


def test_a_finished_venv_is_kept_by_another_python(ready):
    ready.STAMP.write_text("of earlier requirements")
    kept = add_package(ready, "torch", requested=False)
    blame_another_python(ready, "3.99 win-arm64")
    ready.prepare_venv()
    assert kept.exists()


def test_a_folder_that_is_no_venv_is_never_deleted(bootstrap):
    bootstrap.VENV.mkdir()
    (notes := bootstrap.VENV / "notes.txt").touch()
    with pytest.raises(SystemExit, match="Rename it"):
        bootstrap.prepare_venv()
    assert notes.exists()


def test_windows_is_told_of_a_long_path_before_anything_is_installed(bootstrap):
    bootstrap.WINDOWS = True
    bootstrap.LONGEST_ROOT = len(str(bootstrap.ROOT)) - 1
    bootstrap.require_short_path()
    bootstrap.long_paths_enabled = lambda: False
    with pytest.raises(SystemExit, match="LongPathsEnabled"):
        bootstrap.install("", None)
    assert not bootstrap.VENV.exists()
    bootstrap.LONGEST_ROOT += 1
    bootstrap.require_short_path()
