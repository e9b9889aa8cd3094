"""Beam's import and options, what a runner is given, and the runner for this machine with its workers."""
