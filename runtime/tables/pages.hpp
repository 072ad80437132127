#pragma once

// Memory straight from the system, in huge pages where it has them. Rows are read at random, so
// most of a lookup's time would otherwise go on walking page tables. And unlike the heap's, what a
// growing table frees is given back at once.

#include <cstddef>
#include <memory>

namespace troupe::tables {

/// Moves `memory`, which may be null, to a block of another size. Throws `std::bad_alloc`.
void* remap_pages(void* memory, std::size_t bytes, std::size_t new_bytes);
void unmap_pages(void* memory, std::size_t bytes);

template <class T>
struct PageAllocator {
  using value_type = T;
  static constexpr std::size_t fewest = (64 << 10) / sizeof(T);

  PageAllocator() = default;
  template <class Other>
  PageAllocator(const PageAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) {
    if (count < fewest) return std::allocator<T>().allocate(count);
    return static_cast<T*>(remap_pages(nullptr, 0, count * sizeof(T)));
  }

  void deallocate(T* memory, std::size_t count) {
    count < fewest ? std::allocator<T>().deallocate(memory, count)
                   : unmap_pages(memory, count * sizeof(T));
  }

  bool operator==(const PageAllocator&) const = default;
};

/// An array of floats that grows without being copied. Only what has been touched takes memory.
class GrowingFloats {
 public:
  GrowingFloats() = default;
  GrowingFloats(const GrowingFloats&) = delete;
  GrowingFloats& operator=(const GrowingFloats&) = delete;
  ~GrowingFloats() { unmap_pages(data_, bytes_); }

  float* data() const { return data_; }
  void reserve(std::size_t count);

 private:
  float* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace troupe::tables
