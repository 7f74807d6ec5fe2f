"""Measuring schedules on a call's own inputs, lending them to similar loops, and sharing them."""
