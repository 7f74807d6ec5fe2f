"""Measuring schedules on a call's own inputs."""
