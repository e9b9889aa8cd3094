"""`python -m maskmill.pipeline`, for where the `maskmill` script is not on the path."""

from maskmill.pipeline.cli import run

if __name__ == "__main__":
    run()
