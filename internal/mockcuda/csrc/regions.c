// The allocations and mappings, sorted by address. Adding or removing one
// invalidates pointers to the others.
#include <string.h>

#include "mock.h"

static struct region *regions;
static size_t count, capacity;

// index_from finds the first region that ends after address.
static size_t index_from(CUdeviceptr address) {
  size_t low = 0, high = count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (regions[middle].start + regions[middle].size <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

struct region *region_from(CUdeviceptr address) {
  size_t i = index_from(address);
  return i < count ? &regions[i] : NULL;
}

struct region *region_at(CUdeviceptr address) {
  struct region *region = region_from(address);
  return region && region->start <= address ? region : NULL;
}

void region_add(struct region region) {
  if (count == capacity) {
    capacity = 2 * capacity + 16;
    regions = resized(regions, capacity * sizeof region);
  }
  size_t i = index_from(region.start);
  memmove(&regions[i + 1], &regions[i], (count++ - i) * sizeof region);
  regions[i] = region;
  live_objects++;
}

void region_remove(struct region *region) {
  memmove(region, region + 1, (regions + --count - region) * sizeof *region);
  live_objects--;
}

bool range_is_empty(CUdeviceptr start, size_t size) {
  struct region *next = region_from(start);
  return !next || next->start >= start + size;
}

// A usable range lies in one allocation that the context can reach, or
// in adjacent mappings that its device may access.
bool range_is_usable_by(const struct context *user, CUdeviceptr start, size_t size) {
  CUdeviceptr end = start + size;
  if (end < start) return false;
  struct region *first = region_at(start);
  if (first && first->context)
    return (first->place == ON_HOST || context_reaches(user, first->context)) && !first->freeing &&
           end <= first->start + first->size;
  for (CUdeviceptr address = start; address < end;) {
    struct region *region = region_at(address);
    if (!region || !region->page || !(region->access & 1u << user->device)) return false;
    address = region->start + region->size;
  }
  return true;
}

bool range_is_usable(CUdeviceptr start, size_t size) { return range_is_usable_by(current_context(), start, size); }

bool sides_are_usable(struct work work) {
  return (!(work.checked & DST) || range_is_usable(work.dst, work.size)) &&
         (!(work.checked & SRC) || range_is_usable(work.src, work.size));
}
