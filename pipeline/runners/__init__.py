"""Runs a graph on this machine, or on a cluster."""
