/* A stand-in for NVIDIA's driver library, for the real Python bindings to load where there is no GPU.
   It has two devices, and refuses what the real one would: calls with no context, and copies out of bounds.
   A module is the path of a library that the host's compiler made from a kernel. Threads are coroutines. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
       INVALID_CONTEXT, NOT_FOUND = 500, DEVICES = 2, MOST_THREADS = 1024, STACK = 1 << 18 };
typedef unsigned long long address;
typedef struct allocation { struct allocation *next; char *start; size_t size; int *context; } allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static int started, retained[DEVICES];
static __thread int *contexts[8], depth;
/* The tests read these. */
int live_allocations, live_modules, live_events;

#define NEEDS_CONTEXT if (!depth || !*contexts[depth - 1]) return INVALID_CONTEXT

int cuInit(unsigned flags) { started = 1; return flags ? INVALID_VALUE : SUCCESS; }
int cuDriverGetVersion(int *version) { *version = 13000; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = DEVICES; return started ? SUCCESS : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int k) { *device = k; return !started ? NOT_INITIALIZED : k < DEVICES ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "simulated GPU"); return SUCCESS; }
int cuDeviceTotalMem(size_t *bytes, int device) { *bytes = (size_t)2 << 30; return SUCCESS; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  /* The multiprocessors, and the two parts of the compute capability. */
  *value = attribute == 16 ? 2 : attribute == 75 ? 8 : 0;
  return attribute == 16 || attribute == 75 || attribute == 76 ? SUCCESS : INVALID_VALUE;
}
int cuDevicePrimaryCtxRetain(int **context, int device) { __sync_add_and_fetch(*context = retained + device, 1); return 0; }
int cuDevicePrimaryCtxRelease(int device) { return __sync_sub_and_fetch(retained + device, 1) < 0 ? INVALID_CONTEXT : 0; }
int cuCtxPushCurrent(int *context) { if (!*context) return INVALID_CONTEXT; contexts[depth++] = context; return SUCCESS; }
int cuCtxPopCurrent(int **context) { NEEDS_CONTEXT; *context = contexts[--depth]; return SUCCESS; }
int cuCtxSynchronize(void) { NEEDS_CONTEXT; return SUCCESS; }
int cuStreamSynchronize(void *stream) { NEEDS_CONTEXT; return stream ? INVALID_VALUE : SUCCESS; }

int cuEventCreate(struct timespec **event, unsigned flags) {
  NEEDS_CONTEXT;
  *event = calloc(1, sizeof **event), __sync_add_and_fetch(&live_events, 1);
  return SUCCESS;
}
int cuEventRecord(struct timespec *event, void *stream) { NEEDS_CONTEXT; return clock_gettime(CLOCK_MONOTONIC, event); }
int cuEventSynchronize(struct timespec *event) { NEEDS_CONTEXT; return SUCCESS; }
int cuEventElapsedTime(float *milliseconds, struct timespec *start, struct timespec *end) {
  NEEDS_CONTEXT;
  *milliseconds = (end->tv_sec - start->tv_sec) * 1e3 + (end->tv_nsec - start->tv_nsec) / 1e6;
  return start->tv_sec && end->tv_sec ? SUCCESS : INVALID_VALUE;
}
int cuEventDestroy(struct timespec *event) { NEEDS_CONTEXT; free(event), __sync_sub_and_fetch(&live_events, 1); return 0; }

int cuMemAlloc(address *pointer, size_t size) {
  NEEDS_CONTEXT;
  if (!size) return INVALID_VALUE;
  if (size > 1 << 30) return OUT_OF_MEMORY;
  allocation *new = malloc(sizeof *new);
  pthread_mutex_lock(&lock);
  *new = (allocation){allocations, memset(aligned_alloc(256, size), 0x7b, size), size, contexts[depth - 1]};
  allocations = new, live_allocations++, *pointer = (address)new->start;
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

static allocation **holding(address start, size_t size) {
  allocation **each = &allocations;
  for (; *each; each = &(*each)->next)
    if (start >= (address)(*each)->start && start + size <= (address)(*each)->start + (*each)->size) break;
  return *each && (*each)->context == contexts[depth - 1] ? each : NULL;
}

int cuMemFree(address pointer) {
  NEEDS_CONTEXT;
  pthread_mutex_lock(&lock);
  allocation **place = holding(pointer, 1), *old = place && (address)(*place)->start == pointer ? *place : NULL;
  if (old) *place = old->next, live_allocations--, free(old->start), free(old);
  pthread_mutex_unlock(&lock);
  return old ? SUCCESS : INVALID_VALUE;
}

static int copy(void *to, const void *from, size_t size, address device) {
  NEEDS_CONTEXT;
  pthread_mutex_lock(&lock);
  int found = holding(device, size) != NULL;
  if (found) memcpy(to, from, size);
  pthread_mutex_unlock(&lock);
  return found ? SUCCESS : INVALID_VALUE;
}
int cuMemcpyHtoD(address to, const void *from, size_t size) { return copy((void *)to, from, size, to); }
int cuMemcpyDtoH(void *to, address from, size_t size) { return copy(to, (void *)from, size, from); }

int cuModuleLoadData(void **module, const char *path) {
  NEEDS_CONTEXT;
  if (!(*module = dlopen(path, RTLD_NOW))) return INVALID_IMAGE;
  __sync_add_and_fetch(&live_modules, 1);
  return SUCCESS;
}
int cuModuleUnload(void *module) { NEEDS_CONTEXT; __sync_sub_and_fetch(&live_modules, 1); return dlclose(module); }
int cuModuleGetFunction(void **function, void *module, const char *name) {
  NEEDS_CONTEXT;
  *function = dlsym(module, "unpack_and_run");
  return dlsym(module, name) ? SUCCESS : NOT_FOUND;
}

struct { unsigned x; } blockIdx, threadIdx;
static ucontext_t scheduler, threads[MOST_THREADS];
static char *stacks;
static void (*kernel)(void **), **parameters;
static int waiting;

void __syncthreads(void) { waiting++; swapcontext(&threads[threadIdx.x], &scheduler); }
static void start(void) { kernel(parameters); }

/* Every other group runs its threads backwards, so that a missing barrier shows. */
static int run_group(unsigned size) {
  for (unsigned k = 0; k < size; k++) {
    getcontext(&threads[k]);
    threads[k].uc_stack = (stack_t){.ss_sp = stacks + (size_t)k * STACK, .ss_size = STACK};
    threads[k].uc_link = &scheduler;
    makecontext(&threads[k], start, 0);
  }
  do {
    waiting = 0;
    for (unsigned k = 0; k < size; k++) swapcontext(&scheduler, &threads[threadIdx.x = blockIdx.x % 2 ? k : size - 1 - k]);
  } while (waiting == size);
  return waiting;
}

int cuLaunchKernel(void *function, unsigned groups, unsigned y, unsigned z, unsigned size, unsigned height,
                   unsigned width, unsigned shared, void *stream, void **given, void **extra) {
  NEEDS_CONTEXT;
  if (!groups || groups >> 31 || !size || size > MOST_THREADS || y * z * height * width != 1 || shared || stream || extra)
    return INVALID_VALUE;
  pthread_mutex_lock(&lock);
  int stuck = 0;
  stacks = stacks ? stacks : malloc((size_t)MOST_THREADS * STACK);
  kernel = function, parameters = given;
  for (blockIdx.x = 0; blockIdx.x < groups && !stuck; blockIdx.x++) stuck = run_group(size);
  pthread_mutex_unlock(&lock);
  return stuck ? INVALID_VALUE : SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  return SUCCESS;
}
