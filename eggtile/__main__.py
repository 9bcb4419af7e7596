"""`python -m eggtile`"""

import sys

from eggtile.tools.cli import main

sys.exit(main())
