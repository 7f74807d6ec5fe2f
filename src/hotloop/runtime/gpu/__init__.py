"""Running on CUDA and OpenCL devices. Nothing here is imported until a device is asked for."""
