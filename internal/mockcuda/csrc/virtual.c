// Virtual memory. Pages are ranges of one sparse file, so two mappings of a
// page really share their bytes. An exported page is that file, open at the page's
// offset. An importer locks the range, by which the exporter notices an early release.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

#define RESERVED_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
// Before each page in the file is room for a copy of its struct page, which an importer reads.
#define HEADER getpagesize()

struct page {
  off_t offset;
  size_t size;
  CUdevice device;
  CUmemAllocationProp properties;
  long holds;  // its handle and its mappings
  bool poisoned, exported, imported;
  int file;  // if imported, it is closed with the handle, and the mappings keep its lock
};

struct reservation {
  struct reservation *next;
  CUdeviceptr start;
  size_t size;
};

static struct table pages = {.base = 0xa0000000000};
static struct reservation *reservations;
static size_t reserved_bytes;
static int file = -1;
static off_t file_size;

static bool whole_pages(CUdeviceptr start, size_t size) {
  return size > 0 && start + size > start && (start | size) % GRANULARITY == 0;
}

static CUresult check_properties(const CUmemAllocationProp *properties) {
  REQUIRE(has_virtual_memory(), CUDA_ERROR_NOT_SUPPORTED);
  VALID(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  VALID(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  REQUIRE(find_device(properties->location.id), CUDA_ERROR_INVALID_DEVICE);
  const CUmemAllocationProp known = {.allocFlags.gpuDirectRDMACapable = !!properties->allocFlags.gpuDirectRDMACapable};
  VALID(properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !properties->win32HandleMetaData);
  VALID(memcmp(&properties->allocFlags, &known.allocFlags, sizeof known.allocFlags) == 0);
  REQUIRE(!properties->requestedHandleTypes || export_support() > 0, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(!properties->allocFlags.gpuDirectRDMACapable || rdma_support() != 0, CUDA_ERROR_INVALID_DEVICE);
  return CUDA_SUCCESS;
}

static CUresult find_page(CUmemGenericAllocationHandle handle, struct page **out) {
  *out = table_find(&pages, handle);
  return *out ? CUDA_SUCCESS : violation(CUDA_ERROR_INVALID_VALUE, "used a page handle that does not exist");
}

static struct flock lock_on(const struct page *page, short type) {
  return (struct flock){.l_type = type, .l_start = page->offset, .l_len = page->size};
}

static void release_page(struct page *page) {
  if (--page->holds) return;
  if (!page->imported) {
    struct flock lock = lock_on(page, F_WRLCK);
    if (page->exported && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
      violation(CUDA_ERROR_ILLEGAL_STATE, "released a page that another process has mapped");
    if (fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, page->offset - HEADER, page->size + HEADER) != 0) abort();
    find_device(page->device)->charged -= page->size;
  }
  free(page);
}

// The result has an offset and locks of its own.
static int reopen(int descriptor) {
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  return open(path, O_RDWR | O_CLOEXEC);
}

static bool is_reserved(CUdeviceptr start, size_t size) {
  for (struct reservation *r = reservations; r; r = r->next)
    if (r->start <= start && start + size <= r->start + r->size) return true;
  return false;
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_properties(properties));
  VALID(out && (option == CU_MEM_ALLOC_GRANULARITY_MINIMUM || option == CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
  *out = GRANULARITY;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(has_virtual_memory(), CUDA_ERROR_NOT_SUPPORTED);
  VALID(out && size > 0 && (size | hint) % getpagesize() == 0 && (alignment & (alignment - 1)) == 0 && flags == 0);
  if (alignment < GRANULARITY) alignment = GRANULARITY;
  REQUIRE(size + alignment > size, CUDA_ERROR_OUT_OF_MEMORY);
  REQUIRE(size <= setting("MOCKCUDA_ADDRESS_BYTES", LONG_MAX) - reserved_bytes, CUDA_ERROR_OUT_OF_MEMORY);
  char *raw = mmap(NULL, size + alignment, PROT_NONE, RESERVED_FLAGS, -1, 0);
  REQUIRE(raw != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  size_t lead = -(uintptr_t)raw % alignment;
  if (lead) munmap(raw, lead);
  munmap(raw + lead + size, alignment - lead);
  *out = (CUdeviceptr)(raw + lead);
  struct reservation *r = zeroed(sizeof *r);
  *r = (struct reservation){reservations, *out, size};
  reservations = r;
  reserved_bytes += size;
  live_objects++;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
  ENTER(NEEDS_CONTEXT);
  struct reservation **link = &reservations;
  while (*link && (*link)->start != start) link = &(*link)->next;
  struct reservation *r = *link;
  VALID(r && r->size == size);
  if (!range_is_empty(start, size)) return violation(CUDA_ERROR_INVALID_VALUE, "freed addresses that are still mapped");
  munmap((void *)start, size);
  *link = r->next;
  reserved_bytes -= size;
  free(r);
  live_objects--;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  TRY(check_properties(properties));
  VALID(out && whole_pages(0, size) && flags == 0);
  TRY(charge(find_device(properties->location.id), size));
  if (file < 0) file = memfd_create("mockcuda", MFD_CLOEXEC);
  file_size += HEADER;
  if (ftruncate(file, file_size + size) != 0) abort();
  struct page *page = zeroed(sizeof *page);
  *page = (struct page){.offset = file_size, .size = size, .device = properties->location.id, .holds = 1, .file = file};
  page->properties = *properties;
  file_size += size;
  *out = table_add(&pages, page);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  struct page *page;
  TRY(find_page(handle, &page));
  table_remove(&pages, handle);
  if (page->imported) close(page->file);
  release_page(page);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *out, CUmemGenericAllocationHandle handle) {
  ENTER(NEEDS_CONTEXT);
  struct page *page;
  TRY(find_page(handle, &page));
  VALID(out);
  *out = page->properties;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  struct page *page;
  TRY(find_page(handle, &page));
  VALID(out && type != CU_MEM_HANDLE_TYPE_NONE && type == page->properties.requestedHandleTypes && flags == 0);
  VALID(!page->imported);
  int descriptor = *(int *)out = reopen(file);
  REQUIRE(descriptor >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  page->exported = true;
  if (pwrite(file, page, sizeof *page, page->offset - HEADER) < 0 || lseek(descriptor, page->offset, SEEK_SET) < 0) abort();
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out, void *shared, CUmemAllocationHandleType type) {
  ENTER(NEEDS_CONTEXT);
  int descriptor = (intptr_t)shared;
  off_t offset = lseek(descriptor, 0, SEEK_CUR);
  struct page page;
  VALID(out && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  VALID(pread(descriptor, &page, sizeof page, offset - HEADER) == sizeof page && page.offset == offset);
  page.holds = 1;
  page.imported = page.poisoned = true;
  page.file = reopen(descriptor);
  struct flock lock = lock_on(&page, F_RDLCK);
  REQUIRE(page.file >= 0 && fcntl(page.file, F_OFD_SETLK, &lock) == 0, CUDA_ERROR_OPERATING_SYSTEM);
  *out = table_add(&pages, memcpy(zeroed(sizeof page), &page, sizeof page));
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  struct page *page;
  TRY(find_page(handle, &page));
  VALID(whole_pages(start, size) && size == page->size && offset == 0 && flags == 0);
  VALID(is_reserved(start, size) && range_is_empty(start, size));
  REQUIRE(mmap((void *)start, size, PROT_NONE, MAP_SHARED | MAP_FIXED, page->file, page->offset) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
  page->holds++;
  region_add((struct region){.start = start, .size = size, .device = page->device, .page = page});
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *access, size_t count) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  VALID(whole_pages(start, size) && access && count == 1);
  VALID(access->location.type == CU_MEM_LOCATION_TYPE_DEVICE && access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  CUdevice user = access->location.id;
  REQUIRE(find_device(user), CUDA_ERROR_INVALID_DEVICE);
  CUdeviceptr end = start + size;
  for (CUdeviceptr address = start; address < end;) {
    struct region *region = region_at(address);
    VALID(region && region->page && region->start == address && region->size <= end - address);
    REQUIRE(region->device == user || devices_are_peers(user, region->device), CUDA_ERROR_INVALID_DEVICE);
    REQUIRE(!region->page->properties.allocFlags.gpuDirectRDMACapable || rdma_support() > 0, CUDA_ERROR_UNKNOWN);
    address += region->size;
  }
  TRY(check_access_ready());
  REQUIRE(mprotect((void *)start, size, PROT_READ | PROT_WRITE) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  for (CUdeviceptr address = start; address < end;) {
    struct region *region = region_at(address);
    region->access |= 1u << user;
    if (!region->page->poisoned) poison((void *)address, region->size);
    region->page->poisoned = true;
    address += region->size;
  }
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  ENTER(NEEDS_CONTEXT);
  TRY(check_unsafe_call());
  struct region *region = region_at(start);
  VALID(region && region->page && region->start == start && region->size == size);
  if (work_pending_on(start, size)) return violation(CUDA_ERROR_ILLEGAL_STATE, "unmapped memory that pending work uses");
  REQUIRE(mmap((void *)start, size, PROT_NONE, RESERVED_FLAGS | MAP_FIXED, -1, 0) != MAP_FAILED,
          CUDA_ERROR_OUT_OF_MEMORY);
  release_page(region->page);
  region_remove(region);
  return CUDA_SUCCESS;
}
