"""Running a saved notebook again, without its slow work, to find out which of its answers pass.

The grader, `rlbook progress` and `rl.recall` all do so. A `task` says what to do.

In the calling process, the `supervisor` keeps several tasks going. Each is a `job`, which starts a
`process`, holds it to its limits with a `meter`, and collects its messages. `marks` ranks those.

That process is a `worker`. Its `marker` runs the cells in an IPython `shell`, under some
`restraints`, keeps a `timeline` of the notebook's names, and hands each answer to the `judge`.
`parcels` carries an answer back, and `residue` tells whether the worker can be used again.
"""
