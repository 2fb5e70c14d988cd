from rlbook_tools.cli import main

raise SystemExit(main())
