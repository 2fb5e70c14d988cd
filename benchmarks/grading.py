"""Grades classes of 80 for chapter 04, with the default limits.

    python benchmarks/grading.py

One has every kind of mishap in it, and the other only ordinary right, wrong and blank work. Each is graded
with forked workers and then with spawned ones, as on macOS and Windows.
"""

import collections
import csv
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDENTS = 80
COMMAND = "from rlbook.course.rerun import supervisor; supervisor.FORK &= {}; from rlbook_tools.cli import main; main()"
MISHAPS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "mishaps.py"))["mishaps"]()


def compare(title: str, kinds: list[str], forks: list[bool]) -> None:
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        (sent := Path(folder, "in")).mkdir()
        for number, name in enumerate(kinds[:STUDENTS]):
            (sent / f"student {number:02}.ipynb").write_bytes(MISHAPS[name][0])
        for fork in forks:
            out, start = Path(folder, "out"), time.perf_counter()
            command = [sys.executable, "-c", COMMAND.format(fork), "grade", sent, "--chapter", "04", "--out", out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(f"{title}, {'forked' if fork else 'spawned'}: {time.perf_counter() - start:.0f} s", flush=True)
            tables.append((out / "grades.csv").read_text("utf-8-sig").splitlines())
    statuses = collections.Counter(row["status"] for row in csv.DictReader(tables[0]))
    print("Equal marks:", all(table == tables[0] for table in tables), dict(statuses))


if __name__ == "__main__":
    usual = ["right", "wrong", "helpers", "doubled", "blank"]
    compare("Every mishap", [*MISHAPS, *[*usual, "noisy"] * STUDENTS], [True, True, False])
    compare("Ordinary work", usual * STUDENTS, [True, False])
