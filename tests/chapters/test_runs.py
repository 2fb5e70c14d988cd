"""Every chapter under papermill, with a watch on whether the learner's code really drives it."""

import copy
import functools
import json
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell
from papermill import PapermillExecutionError

from rlbook.course import book
from rlbook.course.exercise import all_exercises
from rlbook_tools import builder
from rlbook_tools.notebooks import generate

SOURCES = {source.stem[:2]: source for source in book.sources()}

# Runs in the kernel. Inside cells tagged "run", a spy notes each call, and may hand it to a wrong answer.
SPY = """
_running, _called = False, set()

def _spy(name, answer, mistake):
    from rlbook.course.exercise import find

    def spy(*arguments, **keywords):
        if not _running:
            return answer(*arguments, **keywords)
        _called.add(name)
        if mistake is None:
            return answer(*arguments, **keywords)
        import inspect
        return find(name).mistakes[mistake].answer(*inspect.signature(answer).bind(*arguments, **keywords).args)

    spy.__name__ = name
    return spy
"""
REPORT = """
import hashlib as _hashlib, json as _json
_agents = [x for x in list(globals().values()) if isinstance(x, rl.Agent)]
_weights = [t.numpy().tobytes() for x in _agents for t in __import__("rlbook").state.tensors.tensors_of(x).values()]
print(_json.dumps({"called": sorted(_called), "weights": _hashlib.sha256(b"".join(_weights)).hexdigest()}))
"""


NOTE_AGENTS = f"""
import runpy as _runpy
_reloading = _runpy.run_path({str(Path(__file__).with_name("reloading.py"))!r})
_reloading["note_agents"]()
"""
RELOAD = """
_never_built = _reloading["reload_all"](globals())
assert not _never_built, _never_built
"""


def exercises(chapter):
    tags = [tag for cell in generate(SOURCES[chapter], solved=True).cells for tag in cell.metadata.get("tags", [])]
    return [tag.removeprefix("exercise:") for tag in tags if tag.startswith("exercise:")]


class Changed(Exception):
    pass


def spied_run(chapter, wrong=None, expected=None, reload=False):
    """The exercises that the run cells called, and the result: those cells' outputs, and every agent's weights.

    It raises `Changed` at the first run cell whose outputs are not the `expected` ones, which saves the rest.
    """
    notebook, names = generate(SOURCES[chapter], solved=True), exercises(chapter)
    cells = [new_code_cell(SPY + NOTE_AGENTS * reload)]
    for cell in notebook.cells:
        run = "run" in cell.metadata.get("tags", [])
        cells += [new_code_cell("_running = True"), cell, new_code_cell("_running = False")] if run else [cell]
        for name in names:
            if cell.cell_type == "code" and f"rl.check({name})" in cell.source:
                cells.append(new_code_cell(f"{name} = _spy({name!r}, {name}, {(wrong or {}).get(name)})"))
    notebook.cells = [*cells, new_code_cell(RELOAD * reload + REPORT)]
    outputs = []

    def watch(cell):
        if "run" in cell.metadata.tags:
            outputs.append(builder.static(copy.deepcopy(cell.outputs), 0))
            if expected and outputs != expected[: len(outputs)]:
                raise Changed

    report = json.loads(builder.execute(notebook, "quick", watch).cells[-1].outputs[0].text)
    return report["called"], (outputs, report["weights"])


@functools.cache
def right_result(chapter):
    result = spied_run(chapter)[1]
    assert result[0]
    assert spied_run(chapter, expected=result[0])[1] == result, "The run is not repeatable, so a change proves nothing."
    return result


@pytest.mark.parametrize("chapter", SOURCES)
def test_quick_run_calls_every_exercise_and_each_agent_class_survives_saving(chapter):
    assert spied_run(chapter, reload=True)[0] == sorted(exercises(chapter))


@pytest.mark.parametrize("chapter", [pytest.param(chapter, marks=pytest.mark.full(chapter)) for chapter in SOURCES])
def test_full_run_clears_its_floors(chapter):
    executed = builder.execute(generate(SOURCES[chapter], solved=True), "full")
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


@pytest.mark.parametrize(
    ("chapter", "name"),
    [
        pytest.param(chapter, name, marks=pytest.mark.full(chapter))
        for chapter in SOURCES
        for name in exercises(chapter)
    ],
)
def test_a_wrong_answer_changes_the_result(chapter, name):
    right = right_result(chapter)

    def changes(mistake):  # some mistakes matter only in cases that a short run never meets
        try:
            return spied_run(chapter, {name: mistake}, right[0])[1] != right
        except (Changed, PapermillExecutionError):
            return True

    assert any(map(changes, range(len(all_exercises()[name].mistakes))))
