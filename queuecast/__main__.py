from queuecast.cli import main

raise SystemExit(main())
