"""One emitter of C for devices, in the dialects of CUDA and of OpenCL."""
