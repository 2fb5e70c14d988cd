"""`--full [NN ...]` runs the tests marked `full` and no others, and resumes if it is stopped."""

import contextlib
import hashlib
import io
import os
import shutil
import signal
from pathlib import Path

import pytest
import setuptools  # noqa: F401  (torch's compiler needs it, and it cannot be imported once a test has imported pip)
import torch

from rlbook.course import book

os.environ["OMP_NUM_THREADS"] = "1"  # for kernels and workers: the tests already use every core
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it, and tests of Ctrl-C would hang
STAMP = pytest.StashKey[Path]()


def pytest_addoption(parser):
    parser.addoption("--full", nargs="*", metavar="NN", help="run these chapters, or all, at the learner's size")


def pytest_configure(config):
    if config.getoption("full") is not None:
        # What passed counts only while the code and data stay as they are.
        files = [
            path
            for folder in ("rlbook", "rlbook_tools", "notebooks", "data", "tests")
            for path in book.ROOT.glob(f"{folder}/**/*")
        ]
        content = b"".join(path.read_bytes() for path in sorted(files) if path.suffix in (".py", ".json"))
        config.stash[STAMP] = book.ROOT / ".full_cache" / hashlib.sha256(content).hexdigest()[:16]


def stamp_of(item):
    return item.config.stash[STAMP] / hashlib.sha256(item.nodeid.encode()).hexdigest()[:16]


def pytest_collection_modifyitems(config, items):
    full = config.getoption("full")
    try:
        chapters = None if full is None else {source.stem[:2] for source in book.sources(full)}
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None

    def wanted(item):
        mark = item.get_closest_marker("full")
        return mark is None if chapters is None else mark is not None and mark.args[0] in chapters

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


def pytest_runtest_setup(item):
    if STAMP in item.config.stash and stamp_of(item).exists():
        pytest.skip("passed before this run was stopped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if STAMP in item.config.stash:
        stamp_of(item).parent.mkdir(parents=True, exist_ok=True)
        stamp_of(item).touch()
    return result


def pytest_sessionfinish(session, exitstatus):
    has_run_all = exitstatus == 0 and not session.config.getoption("collectonly")
    if STAMP in session.config.stash and has_run_all and not hasattr(session.config, "workerinput"):
        shutil.rmtree(book.ROOT / ".full_cache", ignore_errors=True)


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    from rlbook_tools.site import build

    with contextlib.redirect_stderr(io.StringIO()) as warnings:
        first_page = build(tmp_path_factory.mktemp("site"))
    assert not warnings.getvalue()
    return first_page.parent.resolve()
