"""The `rlbook` command, and what it runs: hand-outs, the grader, the builder and the site."""
