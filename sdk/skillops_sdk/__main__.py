"""`python -m skillops_sdk`, which is the same as the command `skillops-sdk`."""

from skillops_sdk.cli import main

raise SystemExit(main())
