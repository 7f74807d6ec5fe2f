// A stand-in for the part of NVIDIA's runtime that an exported launcher uses, on top of the stand-in driver.
#include <math.h>

#define HAS_MATH
#include "kernel.h"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice = 2, cudaMemoryTypeManaged };
enum cudaMemcpyKind { cudaMemcpyDefault = 4 };
struct cudaPointerAttributes { cudaMemoryType type; };
struct dim3 { unsigned x; dim3(unsigned x) : x(x) {} };

extern "C" {
int cuDevicePrimaryCtxRetain(void**, int), cuDevicePrimaryCtxRelease(int), cuCtxPushCurrent(void*), cuCtxPopCurrent(void**);
cudaError_t cuMemAlloc(void**, size_t), cuMemFree(void*);
cudaError_t cuMemcpyHtoD(const void*, const void*, size_t), cuMemcpyDtoH(void*, const void*, size_t);
cudaError_t cuLaunchKernel(void (*)(void**), unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                           void**, void**);
// The tests read and set these.
long launches, bytes_across, launches_fail;
}

struct Current {
  void* context;
  Current() { cuDevicePrimaryCtxRetain(&context, 0), cuCtxPushCurrent(context); }
  ~Current() { cuCtxPopCurrent(&context), cuDevicePrimaryCtxRelease(0); }
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid argument"; }
inline cudaError_t cudaStreamSynchronize(int) { return cudaSuccess; }
inline cudaError_t cudaMallocAsync(void** pointer, size_t size, int) { return Current(), cuMemAlloc(pointer, size); }
inline cudaError_t cudaFreeAsync(void* pointer, int) { return Current(), cuMemFree(pointer); }
inline bool is_on_device(const void* pointer) { char byte; return Current(), !cuMemcpyDtoH(&byte, pointer, 1); }

inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* place, const void* pointer) {
  place->type = is_on_device(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
  return cudaSuccess;
}

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  Current current;
  bytes_across += size * (is_on_device(to) != is_on_device(from));
  if (is_on_device(to)) return cuMemcpyHtoD(to, from, size);
  return is_on_device(from) ? cuMemcpyDtoH(to, from, size) : (memcpy(to, from, size), cudaSuccess);
}

template <class Kernel> cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 groups, dim3 threads, void** given, int, int) {
  static Kernel* chosen;
  chosen = kernel, launches++;
  if (launches_fail) return cudaErrorInvalidValue;
  return Current(), cuLaunchKernel([](void** x) { unpack(chosen, x); }, groups.x, 1, 1, threads.x, 1, 1, 0, 0, given, 0);
}
