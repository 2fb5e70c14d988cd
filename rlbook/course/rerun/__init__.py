"""Running a saved notebook again, without its slow work, to find out which of its answers pass.

The grader, `rlbook progress` and `rl.recall` all do so. `supervisor` hands a `Task` to a `worker` process and holds it
to its limits. There IPython runs the cells (`shell`) under some `restraints`, and a `Marker` tries the answers.
"""
