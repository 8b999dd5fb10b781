// What the package's Go and C parts share, beyond cualloc.h.
#ifndef CUALLOC_INTERNAL_H
#define CUALLOC_INTERNAL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "cualloc.h"
#include "torch_api.h"

// Two answers about a stream that are not its id.
#define STREAM_UNKNOWN 0
#define STREAM_CAPTURING UINT64_MAX

#pragma GCC visibility push(hidden)

// Starts a call on this thread. It returns false in a forked child, which must not enter Go.
bool cualloc_begin(void);

// Fails this thread's call, and takes over a text from malloc.
void cualloc_fail(int status, char *text);

// Returns the driver's id of a stream, or one of the two answers above.
uint64_t cualloc_identify(void *stream);

// Is cualloc_identify for this thread's default stream, whose handle Go cannot hold as a pointer.
uint64_t cualloc_identify_per_thread(void);

// Returns the ordinal of a stream's device, or -1, as for one that is being captured. For a default
// stream it is this thread's present device.
int cualloc_device_of(uintptr_t stream);

// Tells cualloc_identify that the program has a device. Once one is simulated, a handle may be
// no driver's, so every answer is STREAM_UNKNOWN.
void cualloc_note_device(bool simulated);

// Has exit() end the traces.
void cualloc_note_trace(void);

// Fills in a handler for the source with this key.
void cualloc_fill_mem_handler(cualloc_mem_handler *handler, uintptr_t key);

// Calls the function that PyTorch's shim gave at its start.
void cualloc_relieve(int device);

#pragma GCC visibility pop

#endif
