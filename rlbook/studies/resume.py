"""Whether a stored study's runs belong to the study that is asked for now."""

import sys
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rlbook.studies import version_1
from rlbook.studies.results import Study
from rlbook.training.digests import UNKNOWN, digests

PACKAGES = ("rlbook", "torch", "gymnasium", "numpy")
Plans = Mapping[str, dict[str, Any]]


def resume(path: Path, planned: Study, plans: Plans, trust: Collection[str]) -> Study:
    """The stored study with the planned arms' settings, or a ValueError if it has runs that were made with others."""
    stored = Study.load(path) if path.exists() else Study({})
    for arm in planned.arms:
        if not any(run["arm"] == arm for run in stored.runs):
            continue
        old = stored.settings[arm]
        doubts = _doubts(old, planned.settings[arm], plans[arm])
        if doubts := {name: doubt for name, doubt in doubts.items() if name not in trust}:
            raise ValueError(
                f"{path} holds runs of {arm!r} with other settings: {'; '.join(doubts.values())}. Give another path, "
                "or delete that file to start again. To read its results, use rl.Study.load(path). If you know that "
                f"none of this changes them, pass trust={sorted([*trust, *doubts])}."
            )
        planned.settings[arm] = (
            old if _same_digests(old, planned.settings[arm]) else planned.settings[arm]
        )
    stored.settings |= planned.settings
    stored.floors |= planned.floors
    stored.save(path)  # a path that cannot be written should fail now, not after the first run
    return stored


def note_own_changes(study: Study, plans: Plans) -> None:
    """Runs in this process may change what they use, as by counting their calls. That is no change to the study."""
    for arm, settings in study.settings.items():
        before, now = settings["digests"], digests(plans[arm])
        if changed := {
            name: now.get(name) for name in before | now if now.get(name) != before.get(name)
        }:
            settings["digests_after"] = changed


def note_versions(stored: Study, path: Path) -> None:
    """Before runs are added: installed packages go by their names, so a change in one is told by its version."""
    versions = {name: str(sys.modules[name].__version__) for name in PACKAGES}
    changed = [
        f"{name} {x} ({versions[name]} now)"
        for name, x in stored.versions.items()
        if versions.get(name, x) != x
    ]
    if changed and stored.runs:
        warnings.warn(
            f"{path} was begun with {', '.join(changed)}. Its new runs may differ for that.",
            stacklevel=3,
        )
    else:
        stored.versions = versions


def _doubts(old: dict[str, Any], new: dict[str, Any], plan: dict[str, Any]) -> dict[str, str]:
    """By name, what differs or cannot be compared."""
    if "digests" not in old:
        new, passed_over = version_1.described(new, plan)
        doubts = {
            name: f"{name} {UNKNOWN}, since an earlier rlbook did not record it"
            for name in passed_over
        }
        return doubts | _changed_settings(old, new, plan)

    doubts = {}
    before, after, now = old["digests"], old.get("digests_after", {}), new["digests"]
    for name in sorted(before | now):
        if UNKNOWN in (before.get(name), now.get(name)):
            doubts[name] = f"{name} {UNKNOWN}, since it cannot be pickled"
        elif now.get(name) not in (before.get(name), after.get(name, before.get(name))):
            verb = (
                "is new"
                if name not in before
                else "is no longer used"
                if name not in now
                else "has changed"
            )
            doubts[name] = f"{name} {verb}"
    return doubts | _changed_settings(old, new, plan)


def _changed_settings(
    old: dict[str, Any], new: dict[str, Any], plan: dict[str, Any]
) -> dict[str, str]:
    skipped = dict.fromkeys(("options", "digests", "digests_after"))
    was, now = (settings | skipped | settings["options"] for settings in (old, new))
    # An option that the agent has gained since, and that is left at its default, changes nothing.
    names = [
        name
        for name in was | now
        if (name in was or name in plan) and was.get(name) != now.get(name)
    ]
    return {name: f"{name} was {was.get(name)} and is now {now.get(name)}" for name in names}


def _same_digests(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Then the stored ones stay, which also hold for a fresh process."""
    after = {
        name: x
        for name, x in (old.get("digests", {}) | old.get("digests_after", {})).items()
        if x is not None
    }
    return (
        "digests" in old
        and new["digests"] in (old["digests"], after)
        and not _changed_settings(old, new, new)
    )
