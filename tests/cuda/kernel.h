// Lets the host's C++ compiler build a CUDA kernel for the stand-in driver. Only one thread runs at a time.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define memcpy __builtin_memcpy
#define __popcll __builtin_popcountll
#define __umul64hi(a, b) (unsigned long long)((unsigned __int128)(a) * (b) >> 64)
typedef unsigned long size_t;

#define OF_ONE(name) double name(double); float name##f(float);
#define OF_TWO(name) double name(double, double); float name##f(float, float);
extern "C" {
extern struct Index { unsigned x; } blockIdx, threadIdx;
void __syncthreads();
#ifndef HAS_MATH
OF_ONE(sqrt) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(rint) OF_ONE(fabs) OF_ONE(sin) OF_ONE(cos) OF_ONE(tan)
OF_TWO(copysign) OF_TWO(fmod)
double fma(double, double, double);
float fmaf(float, float, float);
#endif
}

#define ATOMIC(name, result) template <class T> void atomic##name(T* a, T b) { *a = result; }
ATOMIC(Add, (T)((unsigned long long)*a + b)) ATOMIC(And, *a & b) ATOMIC(Or, *a | b) ATOMIC(Xor, *a ^ b)
ATOMIC(Min, *a < b ? *a : b) ATOMIC(Max, *a > b ? *a : b)

template <class... Types> void unpack(void (*kernel)(Types...), void** parameters) {
  // Braces evaluate their elements in order.
  struct Call { Call(void (*kernel)(Types...), Types... values) { kernel(values...); } };
  Call{kernel, *(Types*)*parameters++...};
}
