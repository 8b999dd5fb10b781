// Modules and launches. No GPU code is run: a function is the kernel of the same name
// that was compiled for the host.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/host.h"
#include "mock.h"

enum { MAX_GRID_X = INT32_MAX, MAX_GRID_YZ = 65535, MAX_BLOCK_Z = 64, MAX_SHARED_BYTES = 48 << 10 };

struct module {
  struct context *context;
  char *declarations;
  long pending;  // launches
};

struct function {
  struct module *module;
  const struct host_kernel *kernel;
};

struct launch {
  CUfunction handle;
  struct function function;
  struct dim blocks, threads;
  bool wild;  // a pointer argument is to no memory that this device can reach
  void *arguments[MAX_PARAMETERS];
};

static struct table modules = {.base = 0x1d0000000000}, functions = {.base = 0x1f0000000000};

static struct module *find_module(CUmodule handle) {
  struct module *module = table_find(&modules, (uintptr_t)handle);
  return module && module->context == current_context() ? module : NULL;
}

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
  ENTER(NEEDS_CONTEXT);
  VALID(out && image);
  char *declarations;
  TRY(read_image(image, &declarations));
  struct module *module = zeroed(sizeof *module);
  *module = (struct module){.context = current_context(), .declarations = declarations};
  *out = (CUmodule)table_add(&modules, module);
  return CUDA_SUCCESS;
}

static void unload(uintptr_t handle) {
  struct module *module = table_find(&modules, handle);
  for (size_t i = 0; i < functions.length; i++) {
    struct function *function = functions.objects[i];
    if (!function || function->module != module) continue;
    table_remove(&functions, table_handle(&functions, i));
    free(function);
  }
  table_remove(&modules, handle);
  free(module->declarations);
  free(module);
}

void unload_modules(struct context *context) {
  for (size_t i = 0; i < modules.length; i++) {
    struct module *module = modules.objects[i];
    if (module && module->context == context) unload(table_handle(&modules, i));
  }
}

CUresult cuModuleUnload(CUmodule handle) {
  ENTER(NEEDS_CONTEXT);
  struct module *module = find_module(handle);
  if (!module) return violation(CUDA_ERROR_INVALID_HANDLE, "unloaded a module that this context does not have");
  if (module->pending) return violation(CUDA_ERROR_ILLEGAL_STATE, "unloaded a module that pending work uses");
  unload((uintptr_t)handle);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule handle, const char *name) {
  ENTER(NEEDS_CONTEXT);
  VALID(out && name);
  struct module *module = find_module(handle);
  if (!module) return violation(CUDA_ERROR_INVALID_HANDLE, "searched a module that this context does not have");
  char entry[256];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  REQUIRE(strstr(module->declarations, entry), CUDA_ERROR_NOT_FOUND);
  const struct host_kernel *kernel = host_kernels;
  while (kernel->name && strcmp(kernel->name, name) != 0) kernel++;
  REQUIRE(kernel->name, CUDA_ERROR_NOT_SUPPORTED);
  struct function *function = zeroed(sizeof *function);
  *function = (struct function){module, kernel};
  *out = (CUfunction)table_add(&functions, function);
  return CUDA_SUCCESS;
}

static CUdeviceptr pointer_argument(const struct launch *launch, size_t i) {
  return launch->function.kernel->parameters[i].is_pointer ? *(CUdeviceptr *)launch->arguments[i] : 0;
}

// The arguments are copied now, and the memory that they point to is read later.
static struct launch *new_launch(CUfunction handle, struct dim blocks, struct dim threads, void **arguments) {
  struct function function = *(struct function *)table_find(&functions, (uintptr_t)handle);
  struct launch *launch = zeroed(sizeof *launch);
  *launch = (struct launch){.handle = handle, .function = function, .blocks = blocks, .threads = threads};
  for (size_t i = 0; i < function.kernel->parameter_count; i++) {
    size_t size = function.kernel->parameters[i].size;
    launch->arguments[i] = memcpy(zeroed(size), arguments[i], size);
  }
  return launch;
}

// made_pending readies a launch for a queue.
static struct launch *made_pending(struct launch *launch) {
  for (size_t i = 0; i < launch->function.kernel->parameter_count; i++) {
    // An empty array may start at the end of an allocation.
    CUdeviceptr p = pointer_argument(launch, i);
    launch->wild |= p && !range_is_usable(region_at(p) ? p : p - 1, 1);
  }
  launch->function.module->pending++;
  return launch;
}

bool launch_is_loaded(const struct launch *launch) {
  struct function *now = table_find(&functions, (uintptr_t)launch->handle);
  return now && now->module == launch->function.module && now->kernel == launch->function.kernel;
}

struct launch *repeat_launch(struct launch *launch) {
  return made_pending(new_launch(launch->handle, launch->blocks, launch->threads, launch->arguments));
}

void free_launch(struct launch *launch) {
  for (size_t i = 0; launch && i < MAX_PARAMETERS; i++) free(launch->arguments[i]);
  free(launch);
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **arguments, void **extra) {
  ENTER(NEEDS_CONTEXT);
  struct function *function = table_find(&functions, (uintptr_t)handle);
  if (!function) return violation(CUDA_ERROR_INVALID_HANDLE, "launched a function that is not loaded");
  REQUIRE(function->module->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
  struct queue *queue;
  TRY(find_queue(stream, &queue));
  VALID(blocks_x && blocks_y && blocks_z && threads_x && threads_y && threads_z);
  VALID(blocks_x <= MAX_GRID_X && blocks_y <= MAX_GRID_YZ && blocks_z <= MAX_GRID_YZ && threads_z <= MAX_BLOCK_Z);
  VALID((uint64_t)threads_x * threads_y <= MAX_BLOCK_THREADS / threads_z && shared_bytes <= MAX_SHARED_BYTES);
  VALID(!extra);
  for (size_t i = 0; i < function->kernel->parameter_count; i++) VALID(arguments && arguments[i]);
  struct dim blocks = {blocks_x, blocks_y, blocks_z}, threads = {threads_x, threads_y, threads_z};
  struct work work = {.kind = WORK_KERNEL, .launch = new_launch(handle, blocks, threads, arguments)};
  if (capture_id(queue)) return capture_work(queue, work);
  made_pending(work.launch);
  queue_add(queue, work, (struct mark){0});
  return CUDA_SUCCESS;
}

void finish_launch(struct launch *launch) {
  if (sticky_result() == CUDA_SUCCESS) {
    if (launch->wild)
      fault(CUDA_ERROR_ILLEGAL_ADDRESS);
    else if (!run_grid(launch->function.kernel, launch->blocks, launch->threads, launch->arguments))
      fault(violation(CUDA_ERROR_LAUNCH_FAILED, "some threads of a block missed a barrier"));
  }
  launch->function.module->pending--;
  free_launch(launch);
}

bool launch_points_into(const struct launch *launch, CUdeviceptr start, size_t size) {
  for (size_t i = 0; i < launch->function.kernel->parameter_count; i++)
    if (pointer_argument(launch, i) - start < size) return true;
  return false;
}
