"""Runs a plan on Flink, Spark or Dataflow: checks the call, submits the job, watches it and explains its failure."""
