// Graphs. A launch queues the captured steps anew, against the memory that is
// at their addresses now.
#include <stdlib.h>

#include "mock.h"

struct executable {
  struct graph *graph;
  struct mark last;  // the end of its latest launch
};

static struct table graphs = {.base = 0x60000000000}, executables = {.base = 0x70000000000};

struct graph *graph_create(struct context *context) {
  struct graph *graph = zeroed(sizeof *graph);
  *graph = (struct graph){.context = context, .holds = 1, .capturing = true};
  return graph;
}

void graph_release(struct graph *graph) {
  if (--graph->holds) return;
  for (size_t i = 0; i < graph->length; i++) free_launch(graph->steps[i].work.launch);
  release_references(graph->references);
  free(graph->steps);
  free(graph);
}

CUgraph graph_handle(struct graph *graph) {
  if (!graph->handle) graph->handle = (CUgraph)table_add(&graphs, graph);
  return graph->handle;
}

static CUresult bad_graph(void) { return violation(CUDA_ERROR_INVALID_VALUE, "used a graph that does not exist"); }

CUresult find_graph(CUgraph handle, struct graph **out) {
  *out = table_find(&graphs, (uintptr_t)handle);
  return *out ? CUDA_SUCCESS : bad_graph();
}

void graph_destroy(struct graph *graph) {
  if (graph->handle) table_remove(&graphs, (uintptr_t)graph->handle);
  graph_release(graph);
}

static void destroy_executable(uintptr_t handle) {
  struct executable *executable = table_find(&executables, handle);
  graph_release(executable->graph);
  mark_release(executable->last);
  free(executable);
  table_remove(&executables, handle);
}

void destroy_graphs(struct context *context) {
  for (size_t i = 0; i < executables.length; i++) {
    struct executable *executable = executables.objects[i];
    if (executable && executable->graph->context == context) destroy_executable(table_handle(&executables, i));
  }
  for (size_t i = 0; i < graphs.length; i++) {
    struct graph *graph = graphs.objects[i];
    if (graph && graph->context == context) graph_destroy(graph);
  }
}

CUresult cuGraphDestroy(CUgraph handle) {
  ENTER(NEEDS_INIT);
  TRY(check_unsafe_call());
  struct graph *graph;
  TRY(find_graph(handle, &graph));
  if (graph->capturing) return violation(CUDA_ERROR_ILLEGAL_STATE, "destroyed a graph that is being captured");
  graph_destroy(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *out, CUgraph handle, unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  VALID(out && flags == 0);
  struct graph *graph;
  TRY(find_graph(handle, &graph));
  REQUIRE(!graph->capturing, CUDA_ERROR_NOT_SUPPORTED);  // the mock's own limit
  struct executable *executable = zeroed(sizeof *executable);
  executable->graph = graph;
  graph->holds++;
  *out = (CUgraphExec)table_add(&executables, executable);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  ENTER(NEEDS_INIT);
  TRY(check_unsafe_call());
  if (!table_find(&executables, (uintptr_t)handle)) return bad_graph();
  destroy_executable((uintptr_t)handle);
  return CUDA_SUCCESS;
}

static struct work repeated(struct work work) {
  if (work.kind == WORK_KERNEL) work.launch = repeat_launch(work.launch);
  else if (!sides_are_usable(work)) work = (struct work){.kind = WORK_FAULT};
  return work;
}

// Each branch gets a queue of its own, so only the captured waits order them.
static void replay(const struct graph *graph, struct queue *queue) {
  struct queue *lanes[MAX_LANES] = {queue};
  struct mark *records = zeroed((graph->length + 1) * sizeof *records);
  for (size_t i = 1; i < graph->lanes; i++) lanes[i] = queue_create(graph->context, false);
  for (size_t i = 0; i < graph->length; i++) {
    struct step step = graph->steps[i];
    if (step.kind == STEP_WORK) queue_add(lanes[step.lane], repeated(step.work), (struct mark){0});
    if (step.kind == STEP_RECORD) records[i] = queue_mark(lanes[step.lane]);
    if (step.kind == STEP_WAIT) queue_add(lanes[step.lane], (struct work){0}, records[step.record]);
  }
  for (size_t i = 0; i < graph->length; i++) mark_release(records[i]);
  for (size_t i = 1; i < graph->lanes; i++) queue_release(lanes[i]);
  free(records);
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  struct executable *executable = table_find(&executables, (uintptr_t)handle);
  if (!executable) return bad_graph();
  struct graph *graph = executable->graph;
  VALID(graph->context == current_context());
  struct queue *queue;
  TRY(find_queue(stream, &queue));
  if (capture_id(queue)) return break_capture(capture_id(queue), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  for (size_t i = 0; i < graph->length; i++)
    if (graph->steps[i].work.launch && !launch_is_loaded(graph->steps[i].work.launch))
      return violation(CUDA_ERROR_INVALID_HANDLE, "launched a graph whose kernel was unloaded");
  queue_add(queue, (struct work){0}, executable->last);
  replay(graph, queue);
  if (graph->references) {  // they last until the launch completes
    graph->holds++;
    queue_add(queue, (struct work){.kind = WORK_RELEASE, .graph = graph}, (struct mark){0});
  }
  mark_release(executable->last);
  executable->last = queue_mark(queue);
  return CUDA_SUCCESS;
}
