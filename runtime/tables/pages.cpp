#include "runtime/tables/pages.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include <sys/mman.h>

namespace troupe::tables {

namespace {

constexpr std::size_t huge_page = 2 << 20;

/// From a quarter of a huge page, the speed is worth the rest of one.
std::size_t mapped_size(std::size_t bytes) {
  return bytes < huge_page / 4 ? bytes : (bytes + huge_page - 1) / huge_page * huge_page;
}

}  // namespace

void* remap_pages(void* memory, std::size_t bytes, std::size_t new_bytes) {
  bytes = mapped_size(bytes);
  new_bytes = mapped_size(new_bytes);
  if (memory && bytes < huge_page) {  // it is copied, as small pages would stay small if moved
    void* fresh =
        std::memcpy(remap_pages(nullptr, 0, new_bytes), memory, std::min(bytes, new_bytes));
    unmap_pages(memory, bytes);
    return fresh;
  }
  void* moved = memory ? ::mremap(memory, bytes, new_bytes, MREMAP_MAYMOVE)
                       : ::mmap(nullptr, new_bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (moved == MAP_FAILED) throw std::bad_alloc();
  ::madvise(moved, new_bytes, MADV_HUGEPAGE);  // all of it, as `mremap` takes only one kind of page
  return moved;
}

void unmap_pages(void* memory, std::size_t bytes) {
  if (memory) ::munmap(memory, mapped_size(bytes));
}

void GrowingFloats::reserve(std::size_t count) {
  if (count * sizeof(float) <= bytes_) return;
  const std::size_t bytes = std::bit_ceil(std::max<std::size_t>(count * sizeof(float), 64 << 10));
  data_ = static_cast<float*>(remap_pages(data_, bytes_, bytes));
  bytes_ = bytes;
}

}  // namespace troupe::tables
