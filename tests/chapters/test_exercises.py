"""Every exercise: the reference and the chapter's solution pass, while the blank and each known mistake fail."""

import pytest

from rlbook.course import book, examine
from rlbook.course.exercise import all_exercises
from rlbook.course.notebooks import definition, from_chapter
from rlbook_tools.notebooks import generate

EXERCISES = [
    pytest.param(e, id=f"{e.chapter}-{e.name}")
    for e in all_exercises().values()
    if e.chapter.removeprefix("T").isdigit()
]
SEEDS = range(4)


def blank_cells(chapter):
    return [cell.source for cell in generate(*book.sources([chapter]), solved=False).cells if cell.cell_type == "code"]


@pytest.mark.parametrize("exercise", EXERCISES)
def test_reference_and_solution_pass(exercise):
    for answer in (exercise.reference, from_chapter(exercise.chapter, exercise.name)):
        for seed in range(12):
            report = examine(exercise, answer, seed)
            assert report.status == "passed", report.message


@pytest.mark.parametrize("exercise", [e for e in EXERCISES if not e.id.startswith("00")])
def test_blank_is_reported_as_blank(exercise):
    blank = definition(blank_cells(exercise.chapter), exercise.name)
    assert examine(exercise, blank).status == "blank"


@pytest.mark.parametrize("exercise", EXERCISES)
def test_solution_needs_no_other_answer(exercise):
    (source,) = book.sources([exercise.chapter])
    tag = f"exercise:{exercise.name}"
    solved = [cell.source for cell in generate(source, solved=True).cells if tag in cell.metadata.get("tags", [])]
    assert examine(exercise, definition(blank_cells(exercise.chapter) + solved, exercise.name)).status == "passed"


@pytest.mark.parametrize("exercise", EXERCISES)
def test_each_mistake_fails_and_is_named(exercise):
    assert len(exercise.mistakes) >= 3
    for mistake in exercise.mistakes:
        for seed in SEEDS:
            report = examine(exercise, mistake.answer, seed)
            assert (report.status, report.mistake) == ("wrong", mistake.message), f"seed {seed}: {report.message}"
