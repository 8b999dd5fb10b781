// Stream capture: what it records, and what it forbids while it is open.
#include <pthread.h>
#include <stdlib.h>

#include "mock.h"

// How much of each lane something comes after. Joining the capture counts as
// one, and so does each piece of work.
struct clock {
  uint32_t lanes[MAX_LANES];
};

struct capture {
  struct capture *next;
  uint64_t id;
  CUstreamCaptureMode mode;
  pthread_t thread;
  bool invalid;
  struct graph *graph;
  struct queue *queues[MAX_LANES];  // by lane; the first began the capture
  struct clock seen[MAX_LANES];     // by lane
  struct clock *recorded;           // by step
};

static struct capture *captures;
static uint64_t last_id;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static struct capture *capture_of(const struct queue *queue, size_t *lane) {
  for (struct capture *c = captures; c; c = c->next)
    for (*lane = 0; *lane < c->graph->lanes; ++*lane)
      if (c->queues[*lane] == queue) return c;
  return NULL;
}

static struct capture *capture_by_id(uint64_t id) {
  struct capture *c = captures;
  while (c && c->id != id) c = c->next;
  return c;
}

uint64_t capture_id(const struct queue *queue) {
  size_t lane;
  struct capture *capture = capture_of(queue, &lane);
  return capture ? capture->id : 0;
}

CUresult break_capture(uint64_t id, CUresult result) {
  struct capture *capture = capture_by_id(id);
  if (capture) capture->invalid = true;
  return result;
}

static size_t join(struct capture *capture, struct queue *queue) {
  size_t lane = capture->graph->lanes++;
  capture->queues[lane] = queue;
  capture->seen[lane].lanes[lane] = 1;
  return lane;
}

static CUresult add_step(struct capture *capture, struct step step) {
  REQUIRE(!capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  struct graph *graph = capture->graph;
  if ((graph->length & (graph->length + 1)) == 0) {  // full: the room is 1, 3, 7, ...
    graph->steps = resized(graph->steps, (2 * graph->length + 1) * sizeof step);
    capture->recorded = resized(capture->recorded, (2 * graph->length + 1) * sizeof *capture->recorded);
  }
  capture->recorded[graph->length] = capture->seen[step.lane];
  graph->steps[graph->length++] = step;
  return CUDA_SUCCESS;
}

CUresult capture_work(struct queue *queue, struct work work) {
  size_t lane;
  struct capture *capture = capture_of(queue, &lane);
  capture->seen[lane].lanes[lane]++;
  CUresult result = add_step(capture, (struct step){.kind = STEP_WORK, .lane = lane, .work = work});
  if (result != CUDA_SUCCESS) free_launch(work.launch);
  return result;
}

CUresult capture_record(struct queue *queue, struct captured *out) {
  size_t lane;
  struct capture *capture = capture_of(queue, &lane);
  TRY(add_step(capture, (struct step){.kind = STEP_RECORD, .lane = lane}));
  *out = (struct captured){capture->id, capture->graph->length - 1};
  return CUDA_SUCCESS;
}

CUresult capture_wait(struct queue *queue, struct captured event) {
  size_t lane;
  struct capture *own = capture_of(queue, &lane), *capture = capture_by_id(event.capture);
  uint64_t own_id = own ? own->id : 0;
  if (!event.capture) return break_capture(own_id, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  if (!capture) return break_capture(own_id, CUDA_ERROR_CAPTURED_EVENT);
  if (own && own != capture) return break_capture(own_id, break_capture(capture->id, CUDA_ERROR_STREAM_CAPTURE_MERGE));
  if (!own) {
    struct context *context = queue_context(queue);
    if (queue == context->legacy) return break_capture(capture->id, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    // These two limits are the mock's own.
    REQUIRE(context == capture->graph->context && capture->graph->lanes < MAX_LANES, CUDA_ERROR_NOT_SUPPORTED);
    lane = join(capture, queue);
  }
  for (size_t i = 0; i < capture->graph->lanes; i++) {
    uint32_t *seen = &capture->seen[lane].lanes[i], recorded = capture->recorded[event.step].lanes[i];
    if (*seen < recorded) *seen = recorded;
  }
  return add_step(capture, (struct step){.kind = STEP_WAIT, .lane = lane, .record = event.step});
}

static CUresult break_captures(bool (*concerned)(const struct capture *), CUresult result) {
  bool any = false;
  for (struct capture *c = captures; c; c = c->next)
    if (concerned(c)) any = c->invalid = true;
  return any ? result : CUDA_SUCCESS;
}

static bool binds_its_thread(const struct capture *c) { return c->mode != CU_STREAM_CAPTURE_MODE_RELAXED; }

static bool forbids_unsafe_calls(const struct capture *c) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (pthread_equal(c->thread, pthread_self())) return binds_its_thread(c);
  return c->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool in_this_context(const struct capture *c) { return c->graph->context == current_context(); }

static bool ordered_with_legacy(const struct capture *c) {
  for (size_t lane = 0; in_this_context(c) && lane < c->graph->lanes; lane++)
    if (queue_is_blocking(c->queues[lane])) return true;
  return false;
}

CUresult check_unsafe_call(void) { return break_captures(forbids_unsafe_calls, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); }

CUresult check_context_wait(void) { return break_captures(in_this_context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED); }

CUresult check_legacy_use(void) { return break_captures(ordered_with_legacy, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT); }

static bool is_mode(CUstreamCaptureMode mode) { return (unsigned)mode <= CU_STREAM_CAPTURE_MODE_RELAXED; }

static bool is_joined(const struct capture *c) {
  for (size_t lane = 0; lane < c->graph->lanes; lane++)
    if (c->seen[0].lanes[lane] < c->seen[lane].lanes[lane]) return false;
  return true;
}

// close_capture returns the graph, which the caller then owns.
static struct graph *close_capture(struct capture *capture) {
  struct graph *graph = capture->graph;
  struct capture **link = &captures;
  while (*link != capture) link = &(*link)->next;
  *link = capture->next;
  graph->capturing = false;
  free(capture->recorded);
  free(capture);
  return graph;
}

void abandon_captures(struct context *context) {
  for (struct capture *c = captures, *next; c; c = next) {
    next = c->next;
    if (c->graph->context != context) continue;
    violation(CUDA_SUCCESS, "destroyed a context that is capturing");
    graph_destroy(close_capture(c));
  }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  ENTER(NEEDS_INIT);
  VALID(mode && is_mode(*mode));
  CUstreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue;
  VALID(is_mode(mode));
  TRY(find_queue(stream, &queue));
  REQUIRE(queue != current_context()->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!capture_id(queue), CUDA_ERROR_ILLEGAL_STATE);
  struct capture *capture = zeroed(sizeof *capture);
  *capture = (struct capture){.next = captures, .id = ++last_id, .mode = mode, .thread = pthread_self()};
  capture->graph = graph_create(current_context());
  join(capture, queue);
  captures = capture;
  return CUDA_SUCCESS;
}

// A fault does not keep the capture open, since that would bind every later test.
CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
  ENTER(NEEDS_INIT);
  struct queue *queue;
  size_t lane;
  REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
  VALID(out);
  *out = NULL;
  TRY(find_queue(stream, &queue));
  struct capture *capture = capture_of(queue, &lane);
  REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
  if (lane != 0) return break_capture(capture->id, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (binds_its_thread(capture) && !pthread_equal(capture->thread, pthread_self()))
    return break_capture(capture->id, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  CUresult result = capture->invalid     ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                    : is_joined(capture) ? sticky_result()
                                         : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  struct graph *graph = close_capture(capture);
  if (result == CUDA_SUCCESS) *out = graph_handle(graph);
  else graph_destroy(graph);
  return result;
}

// ask_about finds the capture of a stream of any context, or null. Asking breaks no capture.
static CUresult ask_about(CUstream stream, struct capture **out, CUstreamCaptureStatus *status) {
  VALID(status);
  *out = NULL;
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream == NULL || stream == CU_STREAM_LEGACY) {
    REQUIRE(current_context(), CUDA_ERROR_INVALID_CONTEXT);
    for (struct capture *c = captures; c; c = c->next) REQUIRE(!ordered_with_legacy(c), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return CUDA_SUCCESS;
  }
  struct queue *queue;
  size_t lane;
  TRY(find_any_queue(stream, &queue));
  *out = capture_of(queue, &lane);
  if (*out) *status = (*out)->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out) {
  ENTER(NEEDS_CONTEXT);
  struct capture *capture;
  return ask_about(stream, &capture, out);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *count) {
  ENTER(NEEDS_HANDLES);
  REQUIRE(!dependencies && !count, CUDA_ERROR_NOT_SUPPORTED);  // the mock has no handles of nodes
  struct capture *capture;
  TRY(ask_about(stream, &capture, status));
  bool valid = *status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (id) *id = valid ? capture->id : 0xdead;
  if (graph) *graph = valid ? graph_handle(capture->graph) : (CUgraph)0xdead;
  return CUDA_SUCCESS;
}

// It can only empty the set of a stream that has added no work, which then need not be joined.
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *dependencies, size_t count, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue;
  size_t lane;
  VALID(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES && (dependencies || !count));
  TRY(find_queue(stream, &queue));
  struct capture *capture = capture_of(queue, &lane);
  REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE);
  REQUIRE(!capture->invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  REQUIRE(flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES && !count && lane != 0 && capture->seen[lane].lanes[lane] == 1,
          CUDA_ERROR_NOT_SUPPORTED);
  capture->seen[lane] = (struct clock){0};
  return CUDA_SUCCESS;
}
