/* What the callers that `callers.py` writes have in common. */
#define _DEFAULT_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Memory that is full of junk, and ends at a page that cannot be touched. */
static void *fenced(size_t bytes, size_t alignment) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), whole = (bytes / page + 1) * page;
  char *start = mmap(NULL, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + whole, page, PROT_NONE)) abort();
  memset(start, 0xFF, whole);
  return bytes ? start + (whole - bytes) / alignment * alignment : NULL;
}

static void *taken(FILE *file, size_t bytes, size_t alignment) {
  void *data = fenced(bytes, alignment);
  if (!file || (bytes && fread(data, bytes, 1, file) != 1)) abort();
  return data;
}

static void give(const void *data, size_t bytes) {
  if (bytes && fwrite(data, bytes, 1, stdout) != 1) abort();
}
