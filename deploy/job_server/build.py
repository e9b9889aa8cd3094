"""Prints the path of the job server that a build makes for itself, and makes it if need be.

python deploy/job_server/build.py flink
"""

import argparse
import sys

from maskmill.pipeline.clusters.job_server_jar import MAIN_CLASSES, job_server_jar
from maskmill.schemas import MaskmillError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runner", choices=MAIN_CLASSES)
    try:
        print(job_server_jar(parser.parse_args().runner))
    except MaskmillError as error:
        sys.exit(error.message)
