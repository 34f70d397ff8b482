import sys

from dtopt.cli import main

sys.exit(main())
