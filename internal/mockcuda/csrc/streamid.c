// cuStreamGetId, in a file of its own so that a test can build a driver from before CUDA 12.
#include "mock.h"

CUresult cuStreamGetId(CUstream stream, unsigned long long *out) {
  ENTER(NEEDS_INIT);  // the handle names its context
  struct queue *queue;
  VALID(out);
  TRY(find_any_queue(stream, &queue));
  TRY(check_not_capturing(queue));
  *out = queue_id(queue);
  return CUDA_SUCCESS;
}
