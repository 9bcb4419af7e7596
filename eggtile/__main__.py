"""`python -m eggtile`"""

import sys

from eggtile.cli import main

sys.exit(main())
