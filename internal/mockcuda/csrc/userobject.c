// User objects: counted references whose last release calls a destructor.
#include <limits.h>
#include <stdlib.h>

#include "mock.h"

struct user_object {
  uintptr_t handle;
  void *argument;
  CUhostFn destroy;
  uint64_t callers, graphs;  // the references that each kind of owner has
};

// What one call gave to a graph.
struct reference {
  struct reference *next;
  struct user_object *object;
};

static struct table objects = {.base = 0x80000000000};

// The destructor runs under the lock, so one that calls the driver, which it may not, hangs.
static void destroy_if_unused(struct user_object *object) {
  if (object->callers || object->graphs) return;
  object->destroy(object->argument);
  table_remove(&objects, object->handle);
  free(object);
}

void release_references(struct reference *references) {
  for (struct reference *each; (each = references); free(each)) {
    references = each->next;
    each->object->graphs--;
    destroy_if_unused(each->object);
  }
}

static bool is_count(unsigned count) { return count > 0 && count <= INT_MAX; }

// find_object also checks that the caller has the references that it gives away.
static CUresult find_object(CUuserObject handle, unsigned given, struct user_object **out) {
  *out = table_find(&objects, (uintptr_t)handle);
  if (!*out) return violation(CUDA_ERROR_INVALID_VALUE, "used a user object that does not exist");
  if ((*out)->callers < given) return violation(CUDA_ERROR_INVALID_VALUE, "gave away a graph's reference to a user object");
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *out, void *argument, CUhostFn destroy, unsigned count, unsigned flags) {
  ENTER(NEEDS_INIT);
  VALID(out && destroy && is_count(count) && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  struct user_object *object = zeroed(sizeof *object);
  *object = (struct user_object){table_add(&objects, object), argument, destroy, count, 0};
  *out = (CUuserObject)object->handle;
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  ENTER(NEEDS_INIT);
  struct user_object *object;
  VALID(is_count(count));
  TRY(find_object(handle, count, &object));
  object->callers -= count;
  destroy_if_unused(object);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph handle, CUuserObject object_handle, unsigned count, unsigned flags) {
  ENTER(NEEDS_INIT);
  struct graph *graph;
  struct user_object *object;
  VALID(is_count(count) && (flags == 0 || flags == CU_GRAPH_USER_OBJECT_MOVE));
  unsigned moved = flags ? count : 0;
  TRY(find_graph(handle, &graph));
  TRY(find_object(object_handle, moved, &object));
  struct reference *reference = zeroed(sizeof *reference);
  *reference = (struct reference){graph->references, object};
  graph->references = reference;
  object->graphs++;
  object->callers -= moved;
  return CUDA_SUCCESS;
}
