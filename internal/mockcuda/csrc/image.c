// The images that a module loads from: PTX, a cubin or a fatbin. Like a driver, this trusts their headers.
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "mock.h"

enum { ENTRY_PTX = 1, ENTRY_CUBIN = 2, ENTRY_COMPRESSED = 0x2000 | 0x8000 };

struct fatbin {
  uint32_t magic;
  uint16_t version, header_size;
  uint64_t size;
};

struct fatbin_entry {
  uint16_t kind, version;
  uint32_t header_size;
  uint64_t size;
  uint32_t unread[3], capability, name[2];
  uint64_t flags;
};

// Machine code runs on cards of its own major version, from its minor version on.
static bool cubin_suits(long capability) {
  return capability / 10 == compute_capability() / 10 && capability <= compute_capability();
}

static CUresult read_ptx(const char *ptx, size_t size, char **declarations) {
  REQUIRE(memmem(ptx, size, ".version ", 9) && memmem(ptx, size, ".target ", 8), CUDA_ERROR_INVALID_IMAGE);
  TRY(check_ptx_age(ptx));
  *declarations = memcpy(zeroed(size + 1), ptx, size);
  return CUDA_SUCCESS;
}

// Each kernel has a section .text.NAME.
static CUresult read_cubin(const char *image, char **declarations) {
  const Elf64_Ehdr *header = (const void *)image;
  REQUIRE(header->e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE);
  long capability = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
  REQUIRE(cubin_suits(capability), CUDA_ERROR_NO_BINARY_FOR_GPU);
  const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
  size_t size;
  FILE *text = open_memstream(declarations, &size);
  REQUIRE(text, CUDA_ERROR_OUT_OF_MEMORY);
  for (int i = 0; i < header->e_shnum; i++) {
    const char *name = image + sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
    if (strncmp(name, ".text.", 6) == 0) fprintf(text, ".entry %s(\n", name + 6);
  }
  fclose(text);
  return CUDA_SUCCESS;
}

// Machine code comes before PTX.
static CUresult read_fatbin(const char *image, char **declarations) {
  const struct fatbin *header = (const void *)image;
  const struct fatbin_entry *chosen = NULL, *entry;
  const char *at = image + header->header_size, *end = at + header->size;
  for (; at < end; at += entry->header_size + entry->size) {
    entry = (const void *)at;
    if (entry->kind == ENTRY_CUBIN && cubin_suits(entry->capability)) chosen = entry;
    if (entry->kind == ENTRY_PTX && entry->capability <= compute_capability() && !chosen) chosen = entry;
  }
  REQUIRE(chosen, CUDA_ERROR_NO_BINARY_FOR_GPU);
  REQUIRE(!(chosen->flags & ENTRY_COMPRESSED), CUDA_ERROR_NOT_SUPPORTED);
  const char *content = (const char *)chosen + chosen->header_size;
  return chosen->kind == ENTRY_CUBIN ? read_cubin(content, declarations) : read_ptx(content, chosen->size, declarations);
}

CUresult read_image(const char *image, char **declarations) {
  if (strncmp(image, ELFMAG, SELFMAG) == 0) return read_cubin(image, declarations);
  if (strncmp(image, "\x50\xed\x55\xba", 4) == 0) return read_fatbin(image, declarations);
  return read_ptx(image, strlen(image), declarations);
}
