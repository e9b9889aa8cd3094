# A worker for Dataflow or Flink with maskmill's dependencies installed. From the repository's root:
#
#   docker build --platform linux/amd64 -f deploy/Dockerfile --build-arg PYTHON=3.11 --build-arg BEAM=2.79.0 -t IMAGE .
#
# Both versions must match the environment that submits the job. Dataflow's default workers need amd64.
ARG PYTHON=3.11
ARG BEAM=2.79.0
FROM apache/beam_python${PYTHON}_sdk:${BEAM}
ARG BEAM

COPY pyproject.toml README.md LICENSE /usr/src/maskmill/
COPY schemas /usr/src/maskmill/schemas
COPY transforms /usr/src/maskmill/transforms
COPY pipeline /usr/src/maskmill/pipeline
COPY loader /usr/src/maskmill/loader
RUN pip install --no-cache-dir /usr/src/maskmill "apache-beam==${BEAM}"

# The entry point stays Beam's. It installs the maskmill that each job brings, then starts the worker.
