from flows.cli.main import main

raise SystemExit(main())
