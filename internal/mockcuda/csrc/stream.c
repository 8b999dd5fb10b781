// Streams and events: handles on queues and marks.
#include <stdlib.h>

#include "mock.h"

struct event {
  struct context *context;
  struct mark mark;
  struct captured captured;
};

static struct table streams = {.base = 0x50000000000};
static struct table events = {.base = 0xe0000000000};

static CUresult bad_stream(void) { return violation(CUDA_ERROR_INVALID_HANDLE, "used a stream that does not exist"); }

// A thread's default stream in one context. It lasts as long as the context.
struct thread_stream {
  struct thread_stream *next;
  long thread;
  struct queue *queue;
};

static CUresult find_thread_queue(struct queue **out) {
  static long threads;
  static _Thread_local long thread;
  if (!setting("MOCKCUDA_PER_THREAD", 0))
    return violation(CUDA_ERROR_INVALID_HANDLE, "used the per-thread stream, which a goroutine cannot keep");
  struct context *context = current_context();
  REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT);
  if (!thread) thread = ++threads;
  struct thread_stream **link = &context->thread_streams;
  while (*link && (*link)->thread != thread) link = &(*link)->next;
  if (!*link) {
    *link = zeroed(sizeof **link);
    **link = (struct thread_stream){.thread = thread, .queue = queue_create(context, true)};
  }
  *out = (*link)->queue;
  return CUDA_SUCCESS;
}

CUresult find_any_queue(CUstream stream, struct queue **out) {
  if (stream == CU_STREAM_PER_THREAD) return find_thread_queue(out);
  bool legacy = stream == NULL || stream == CU_STREAM_LEGACY;
  REQUIRE(!legacy || current_context(), CUDA_ERROR_INVALID_CONTEXT);
  *out = legacy ? current_context()->legacy : table_find(&streams, (uintptr_t)stream);
  if (!*out) return bad_stream();
  return legacy ? check_legacy_use() : CUDA_SUCCESS;
}

CUresult find_queue(CUstream stream, struct queue **out) {
  TRY(find_any_queue(stream, out));
  REQUIRE(!current_context() || queue_context(*out) == current_context(), CUDA_ERROR_INVALID_HANDLE);
  return CUDA_SUCCESS;
}

CUresult check_not_capturing(const struct queue *queue) {
  return capture_id(queue) ? break_capture(capture_id(queue), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult find_idle_queue(CUstream stream, struct queue **out) {
  TRY(find_queue(stream, out));
  return check_not_capturing(*out);
}

static CUresult find_event(CUevent handle, struct event **out) {
  *out = table_find(&events, (uintptr_t)handle);
  return *out ? CUDA_SUCCESS : violation(CUDA_ERROR_INVALID_HANDLE, "used an event that does not exist");
}

// find_event_to_observe serves the calls that let the host see an event's state.
static CUresult find_event_to_observe(CUevent handle, struct event **out) {
  TRY(find_event(handle, out));
  if ((*out)->captured.capture) return break_capture((*out)->captured.capture, CUDA_ERROR_CAPTURED_EVENT);
  return check_unsafe_call();
}

static void destroy_stream(uintptr_t handle) {
  queue_release(table_find(&streams, handle));
  table_remove(&streams, handle);
}

static void destroy_event(uintptr_t handle) {
  struct event *event = table_find(&events, handle);
  mark_release(event->mark);
  free(event);
  table_remove(&events, handle);
}

void destroy_streams_and_events(struct context *context) {
  for (struct thread_stream *each; (each = context->thread_streams); free(each)) {
    context->thread_streams = each->next;
    queue_release(each->queue);
  }
  for (size_t i = 0; i < events.length; i++) {
    struct event *event = events.objects[i];
    if (event && event->context == context) destroy_event(table_handle(&events, i));
  }
  for (size_t i = 0; i < streams.length; i++)
    if (streams.objects[i] && queue_context(streams.objects[i]) == context) destroy_stream(table_handle(&streams, i));
}

CUresult cuStreamCreate(CUstream *out, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  VALID(out && (flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING));
  *out = (CUstream)table_add(&streams, queue_create(current_context(), flags == CU_STREAM_DEFAULT));
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue = table_find(&streams, (uintptr_t)stream);
  if (!queue) return bad_stream();
  if (capture_id(queue)) return violation(CUDA_ERROR_ILLEGAL_STATE, "destroyed a stream that is capturing");
  destroy_stream((uintptr_t)stream);
  return CUDA_SUCCESS;
}

// The header does not say that a capture survives this, so none does.
static CUresult stream_context(CUstream stream, CUcontext *out) {
  struct queue *queue;
  VALID(out);
  TRY(find_any_queue(stream, &queue));
  TRY(check_not_capturing(queue));
  *out = context_handle(queue_context(queue));
  return CUDA_SUCCESS;
}

#undef cuStreamGetCtx
CUresult cuStreamGetCtx(CUstream stream, CUcontext *out) {
  ENTER(NEEDS_INIT);
  return stream_context(stream, out);
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *out, CUgreenCtx *green) {
  ENTER(NEEDS_INIT);
  if (green) *green = NULL;
  return stream_context(stream, out);
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  struct queue *queue;
  TRY(find_idle_queue(stream, &queue));
  TRY(check_unsafe_call());
  queue_wait(queue);
  return sticky_result();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
  ENTER(NEEDS_HANDLES);
  struct queue *queue;
  struct event *event;
  VALID(flags == 0);
  TRY(find_queue(stream, &queue));
  TRY(find_event(handle, &event));
  if (event->captured.capture || capture_id(queue)) return capture_wait(queue, event->captured);
  queue_add(queue, (struct work){0}, event->mark);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  VALID(out && (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0);
  struct event *event = zeroed(sizeof *event);
  event->context = current_context();
  *out = (CUevent)table_add(&events, event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
  ENTER(NEEDS_CONTEXT);
  struct event *event;
  TRY(find_event(handle, &event));
  destroy_event((uintptr_t)handle);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  ENTER(NEEDS_HANDLES);
  struct queue *queue;
  struct event *event;
  TRY(find_queue(stream, &queue));
  TRY(find_event(handle, &event));
  REQUIRE(event->context == queue_context(queue), CUDA_ERROR_INVALID_HANDLE);
  struct captured captured = {0};
  if (capture_id(queue)) TRY(capture_record(queue, &captured));
  mark_release(event->mark);
  event->captured = captured;
  event->mark = captured.capture ? (struct mark){0} : queue_mark(queue);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
  ENTER(NEEDS_HANDLES);
  struct event *event;
  TRY(find_event_to_observe(handle, &event));
  return mark_done(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
  ENTER(NEEDS_HANDLES);
  struct event *event;
  TRY(find_event_to_observe(handle, &event));
  mark_wait(event->mark);
  return sticky_result();
}
