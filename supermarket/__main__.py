from supermarket.cli import main

raise SystemExit(main())
