#include "runtime/plan/random.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace troupe::plan {
namespace {

/// Keeps the keys of different purposes apart.
enum Purpose : std::uint64_t { parameter = 1, layer_draw, order };

/// SplitMix64's output function.
std::uint64_t scramble(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

template <class... Parts>
std::uint64_t key_of(Parts... parts) {
  std::uint64_t key = 0;
  ((key = scramble(key ^ static_cast<std::uint64_t>(parts))), ...);
  return key;
}

}  // namespace

std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = text.size();
  for (const char character : text) hash = scramble(hash ^ static_cast<unsigned char>(character));
  return hash;
}

std::uint64_t parameter_key(std::uint64_t seed, std::string_view name) {
  return key_of(parameter, seed, hash_of(name));
}

std::uint64_t layer_key(std::uint64_t seed, Step step, std::int64_t micro_batch, int layer) {
  return key_of(layer_draw, seed, step, micro_batch, layer);
}

Shuffle::Shuffle(std::uint64_t seed, std::int64_t epoch, std::int64_t size)
    : key_(key_of(order, seed, epoch)),
      size_(size),
      // A Feistel network on very few bits reaches its permutations unevenly.
      half_bits_(std::max(4, (static_cast<int>(std::bit_width(size_ - 1)) + 1) / 2)) {}

// A Feistel network permutes the next power of four; walking its cycle leads back into range.
std::int64_t Shuffle::operator[](std::int64_t place) const {
  constexpr std::uint64_t rounds = 6;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  auto value = static_cast<std::uint64_t>(place);
  do {
    std::uint64_t left = value >> half_bits_;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left = std::exchange(right, left ^ (scramble(key_ ^ (right * rounds + round)) & mask));
    }
    value = left << half_bits_ | right;
  } while (value >= size_);
  return static_cast<std::int64_t>(value);
}

}  // namespace troupe::plan
