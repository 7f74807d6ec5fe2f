"""Kernels, their generated entries, and the native thread and buffer pools."""
