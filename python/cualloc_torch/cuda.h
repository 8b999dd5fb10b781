// Stands in for CUDA's header, which c10's include.
#include "cuda_runtime_api.h"
