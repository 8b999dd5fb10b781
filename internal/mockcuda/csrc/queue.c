// Queued work. A wait runs what it waits for and what that depends on, and
// nothing else, so a missing wait shows as wrong bytes on every run.
#include <stdlib.h>
#include <string.h>

#include "mock.h"

struct item {
  struct item *next;
  struct work work;
  struct mark *after;
  size_t after_count;
};

// A queue outlives its stream for as long as it has work or is marked.
struct queue {
  struct queue *next;
  struct context *context;
  bool blocking;  // ordered with the legacy stream
  long holds;
  uint64_t id;  // never reused
  uint64_t added, done;
  struct item *head, *tail;
};

static struct queue *queues;
static long pending;
static uint64_t last_id;

long mockPending(void) {
  lock_driver();
  long count = pending;
  unlock_driver(NULL);
  return count;
}

struct queue *queue_create(struct context *context, bool blocking) {
  struct queue *queue = zeroed(sizeof *queue);
  *queue = (struct queue){.next = queues, .context = context, .blocking = blocking, .holds = 1, .id = ++last_id};
  return queues = queue;
}

void queue_release(struct queue *queue) {
  if (--queue->holds) return;
  struct queue **link = &queues;
  while (*link != queue) link = &(*link)->next;
  *link = queue->next;
  free(queue);
}

struct context *queue_context(const struct queue *queue) { return queue->context; }

uint64_t queue_id(const struct queue *queue) { return queue->id; }

bool queue_is_blocking(const struct queue *queue) { return queue->blocking; }

static struct mark tail_of(struct queue *queue) { return (struct mark){queue, queue->added}; }

bool mark_done(struct mark mark) { return !mark.queue || mark.queue->done >= mark.count; }

void mark_release(struct mark mark) {
  if (mark.queue) queue_release(mark.queue);
}

static void depend(struct item *item, struct mark mark) {
  if (mark_done(mark)) return;
  item->after = resized(item->after, (item->after_count + 1) * sizeof mark);
  item->after[item->after_count++] = mark;
  mark.queue->holds++;
}

// The legacy stream waits for every blocking stream, and they for it.
static void depend_on_legacy_order(struct item *item, struct queue *queue) {
  struct queue *legacy = queue->context->legacy;
  if (queue != legacy) {
    if (queue->blocking) depend(item, tail_of(legacy));
    return;
  }
  for (struct queue *other = queues; other; other = other->next)
    if (other != legacy && other->blocking && other->context == queue->context) depend(item, tail_of(other));
}

void queue_add(struct queue *queue, struct work work, struct mark after) {
  struct item *item = zeroed(sizeof *item);
  item->work = work;
  depend(item, after);
  depend_on_legacy_order(item, queue);
  if (work.kind == WORK_NONE && item->after_count == 0) {
    free(item);
    return;
  }
  *(queue->head ? &queue->tail->next : &queue->head) = item;
  queue->tail = item;
  queue->added++;
  queue->holds++;
  pending++;
}

struct work *queue_last_work(struct queue *queue) { return queue->head ? &queue->tail->work : NULL; }

struct mark queue_mark(struct queue *queue) {
  queue_add(queue, (struct work){0}, (struct mark){0});
  queue->holds++;
  return tail_of(queue);
}

static void run(struct work work) {
  if (work.kind == WORK_KERNEL) finish_launch(work.launch);
  if (work.kind == WORK_FREE) free_allocation(region_at(work.dst));
  if (work.kind == WORK_RELEASE) graph_release(work.graph);
  if (sticky_result() != CUDA_SUCCESS) return;
  if (work.kind == WORK_FAULT) fault(CUDA_ERROR_ILLEGAL_ADDRESS);
  if (work.kind == WORK_COPY) memmove((void *)work.dst, (void *)work.src, work.size);
  if (work.kind == WORK_FILL) memset((void *)work.dst, work.value, work.size);
}

// The caller holds the mark's queue.
void mark_wait(struct mark mark) {
  while (!mark_done(mark)) {
    struct item *item = mark.queue->head;
    for (size_t i = 0; i < item->after_count; i++) {
      mark_wait(item->after[i]);
      mark_release(item->after[i]);
    }
    run(item->work);
    mark.queue->head = item->next;
    mark.queue->done++;
    mark.queue->holds--;
    pending--;
    free(item->after);
    free(item);
  }
}

void queue_wait(struct queue *queue) {
  struct mark mark = queue_mark(queue);
  mark_wait(mark);
  mark_release(mark);
}

void context_wait(struct context *context) {
  // Waiting may free queues, so each wait restarts the walk.
  for (struct queue *queue = queues; queue;) {
    if (queue->context == context && queue->head) {
      queue_wait(queue);
      queue = queues;
    } else {
      queue = queue->next;
    }
  }
}

static bool overlap(CUdeviceptr a, size_t a_size, CUdeviceptr b, size_t b_size) {
  return a < b + b_size && b < a + a_size;
}

bool work_pending_on(CUdeviceptr start, size_t size) {
  for (struct queue *queue = queues; queue; queue = queue->next)
    for (struct item *item = queue->head; item; item = item->next) {
      struct work work = item->work;
      if (work.kind == WORK_KERNEL && launch_points_into(work.launch, start, size)) return true;
      if (work.kind != WORK_NONE && overlap(work.dst, work.size, start, size)) return true;
      if (work.kind == WORK_COPY && overlap(work.src, work.size, start, size)) return true;
    }
  return false;
}
