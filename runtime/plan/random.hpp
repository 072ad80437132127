#pragma once

// Every random draw of a run is keyed by what it is for, never by what was drawn before it. That
// is why a worker count or a restart changes none of them.

#include <cstdint>
#include <string_view>

#include "messages/ids.hpp"

namespace troupe::plan {

/// The key of a parameter's initial values.
std::uint64_t parameter_key(std::uint64_t seed, std::string_view name);

/// The key of what one layer draws for one micro-batch.
std::uint64_t layer_key(std::uint64_t seed, Step step, std::int64_t micro_batch, int layer);

/// A hash of some text, the same on every machine. Not for secrets.
std::uint64_t hash_of(std::string_view text);

/// An epoch's order: a permutation of [0, size) that takes no memory and has random access.
class Shuffle {
 public:
  Shuffle(std::uint64_t seed, std::int64_t epoch, std::int64_t size);

  std::int64_t operator[](std::int64_t place) const;

 private:
  std::uint64_t key_;
  std::uint64_t size_;
  int half_bits_;
};

}  // namespace troupe::plan
