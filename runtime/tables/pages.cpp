#include "runtime/tables/pages.hpp"

#include <algorithm>
#include <bit>

#include <sys/mman.h>

namespace troupe::tables {

void* remap_pages(void* memory, std::size_t bytes, std::size_t new_bytes) {
  void* moved = memory ? ::mremap(memory, bytes, new_bytes, MREMAP_MAYMOVE)
                       : ::mmap(nullptr, new_bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (moved == MAP_FAILED) throw std::bad_alloc();
  ::madvise(moved, new_bytes, MADV_HUGEPAGE);  // all of it, as `mremap` takes only one kind of page
  return moved;
}

void unmap_pages(void* memory, std::size_t bytes) {
  if (memory) ::munmap(memory, bytes);
}

void GrowingFloats::reserve(std::size_t count) {
  if (count * sizeof(float) <= bytes_) return;
  const std::size_t bytes = std::bit_ceil(std::max<std::size_t>(count * sizeof(float), 64 << 10));
  data_ = static_cast<float*>(remap_pages(data_, bytes_, bytes));
  bytes_ = bytes;
}

}  // namespace troupe::tables
