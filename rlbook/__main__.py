"""`python -m rlbook` is the `rlbook` command, for when that is not on the PATH."""

from rlbook_tools.cli import main

raise SystemExit(main())
