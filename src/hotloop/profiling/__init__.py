"""The profiler: instrumented twins of kernels, what they measure, and the reports."""
