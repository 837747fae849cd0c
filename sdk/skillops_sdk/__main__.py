from skillops_sdk.cli import main

raise SystemExit(main())
