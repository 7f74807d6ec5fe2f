"""Schedules for devices: which loops become grids, and what each thread of a grid does."""
