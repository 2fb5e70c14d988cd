"""Whether a stored study's runs belong to the study that is asked for now.

An arm's settings hold "digests" of the user's own code and values, taken before its runs. If the
runs themselves changed any of those, "digests_after" holds the new ones, with None for what is
gone. Either state counts as unchanged.
"""

import sys
import warnings
from collections.abc import Collection, Container
from pathlib import Path

from rlbook.agents.base.defaults import present_edition
from rlbook.studies import version_1
from rlbook.studies.plans import Plan, Plans
from rlbook.studies.results import Settings, Study
from rlbook.training.digests import UNKNOWN, digests

PACKAGES = ("rlbook", "torch", "gymnasium", "numpy")

Doubts = dict[str, str]
"""By the name that `trust` would give it: how a thing differs, or why it cannot be compared."""


def edition_for(path: Path | None) -> int:
    """A study that has begun keeps its defaults, also in new arms, so that they can be compared."""
    stored = Study.load(path) if path is not None and path.exists() else Study({})
    return stored.edition if stored.runs else present_edition()


def resume(path: Path, planned: Study, plans: Plans, trust: Collection[str]) -> Study:
    """The study at `path`, with the planned arms. It is refused if they ran with other settings."""
    stored = Study.load(path) if path.exists() else Study({})
    begun = {run["arm"] for run in stored.runs}
    for arm in planned.arms:
        if arm not in begun:
            continue
        old = stored.settings[arm]
        new = planned.settings[arm]
        _require_trust(path, arm, _doubts(old, new, plans[arm]), trust)
        if _is_unchanged(old, new):
            planned.settings[arm] = old  # its digests also hold for a fresh process
    stored.settings |= planned.settings
    stored.edition = planned.edition
    stored.floors |= planned.floors
    stored.save(path)  # a path that cannot be written should fail now, not after the first run
    return stored


def note_own_changes(study: Study, plans: Plans) -> None:
    """Record what runs in this process have changed, such as a count of their own calls."""
    for arm, settings in study.settings.items():
        before = settings["digests"]
        now = digests(plans[arm])
        changed = [name for name in before | now if now.get(name) != before.get(name)]
        if changed:
            settings["digests_after"] = {name: now.get(name) for name in changed}


def note_versions(stored: Study, path: Path) -> None:
    """Record the main packages' versions, or warn of a change, which digests do not show."""
    installed = {name: str(sys.modules[name].__version__) for name in PACKAGES}
    changed = [
        f"{name} {version} ({installed[name]} now)"
        for name, version in stored.versions.items()
        if installed.get(name, version) != version
    ]
    if changed and stored.runs:
        warnings.warn(
            f"{path} was begun with {', '.join(changed)}. Its new runs may differ for that.",
            stacklevel=3,
        )
    else:
        stored.versions = installed


def _require_trust(path: Path, arm: str, doubts: Doubts, trust: Collection[str]) -> None:
    doubts = {name: doubt for name, doubt in doubts.items() if name not in trust}
    if doubts:
        raise ValueError(
            f"{path} holds runs of {arm!r} with other settings: {'; '.join(doubts.values())}. "
            "Give another path, or delete that file to start again. "
            "To read its results, use rl.Study.load(path). "
            f"If you know that none of this changes them, pass trust={sorted([*trust, *doubts])}."
        )


def _doubts(old: Settings, new: Settings, plan: Plan) -> Doubts:
    if "digests" in old:
        return _changed_digests(old, new) | _changed_settings(old, new, given=plan)

    new, unrecorded = version_1.described(new, plan)
    doubts = {
        name: f"{name} {UNKNOWN}, since an earlier rlbook did not record it" for name in unrecorded
    }
    return doubts | _changed_settings(old, new, given=plan)


def _changed_digests(old: Settings, new: Settings) -> Doubts:
    before = old["digests"]
    after = _digests_after(old)
    now = new["digests"]
    doubts = {}
    for name in sorted(before | now):
        if UNKNOWN in (before.get(name), now.get(name)):
            doubts[name] = f"{name} {UNKNOWN}, since it cannot be pickled"
        elif now.get(name) in (before.get(name), after.get(name)):
            continue
        elif name not in before:
            doubts[name] = f"{name} is new"
        elif name not in now:
            doubts[name] = f"{name} is no longer used"
        else:
            doubts[name] = f"{name} has changed"
    return doubts


def _changed_settings(old: Settings, new: Settings, given: Container[str]) -> Doubts:
    was = _flat(old)
    now = _flat(new)
    # An option that the agent has gained since, and that is left at its default, changes nothing.
    names = [name for name in was | now if name in was or name in given]
    return {
        name: f"{name} was {was.get(name)} and is now {now.get(name)}"
        for name in names
        if was.get(name) != now.get(name)
    }


def _is_unchanged(old: Settings, new: Settings) -> bool:
    if "digests" not in old:  # version 1
        return False
    same_digests = new["digests"] in (old["digests"], _digests_after(old))
    return same_digests and not _changed_settings(old, new, given=new)


def _digests_after(settings: Settings) -> dict[str, str]:
    """All the digests, as the runs left them."""
    merged = settings["digests"] | settings.get("digests_after", {})
    return {name: digest for name, digest in merged.items() if digest is not None}


def _flat(settings: Settings) -> Settings:
    """The options beside the other settings, and no digests."""
    nested = ("options", "digests", "digests_after")
    plain = {name: value for name, value in settings.items() if name not in nested}
    return plain | settings["options"]
