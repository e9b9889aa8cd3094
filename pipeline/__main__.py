"""`python -m maskmill.pipeline`, for where the `maskmill` script is not on the path."""

import sys

from maskmill.pipeline.cli import main

if __name__ == "__main__":
    sys.exit(main())
