"""The check of a whole agent, which knows nothing of the code inside it.

`ladder.climb` is the place to start. It trains the learner's function on the env of `tracks`,
gathers a `trial`'s evidence, and has the `rungs` judge that.
"""
