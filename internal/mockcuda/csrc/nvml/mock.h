// A stand-in for libnvidia-ml.so.1 that lists the processes it is given.
#pragma once

// This makes nvml.h declare every version of a function.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

enum kind { COMPUTE, GRAPHICS, MPS };

nvmlReturn_t list_processes(const char *call, enum kind kind, nvmlDevice_t device, unsigned *count,
                            nvmlProcessInfo_v2_t *infos);

// For tests; see nvml_linux.go.
void mockReset(void);
void mockAddProcess(const char *uuid, enum kind kind, unsigned pid, unsigned long long bytes, const char *name);
void mockAddDevice(const char *uuid);
void mockGrow(unsigned processes, unsigned times);
void mockFail(const char *call, nvmlReturn_t result);
long mockStarts(void);
long mockConstant(const char *name);
