#include "runtime/training/partition/held_part.hpp"

#include <algorithm>
#include <utility>

#include "runtime/plan/parity_groups.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

void HeldPart::copy_to(const std::vector<Parity::Cell>& cells) const {
  for (const auto& [run, elements, arrays] : cells) {
    for (std::size_t array = 0; array < arrays.size(); ++array)
      arrays[array].copy_(
          part_of(run < ranges->size() ? (*ranges)[run][array] : small_state, elements));
  }
}

OwnRanges PartLayout::allocate(int ranges) const {
  const auto bytes_of = [&](const Bucket& bucket) {
    return bucket.cut_into(ranges).length * static_cast<std::int64_t>(at::elementSize(bucket.type));
  };
  OwnRanges own(buckets.size());
  // Each array of all buckets together, so that the system gets it back when it is freed.
  for (std::size_t array = 0;; ++array) {
    std::int64_t bytes = 0;
    for (const Bucket& bucket : buckets) bytes += array < bucket.arrays ? bytes_of(bucket) : 0;
    if (std::ranges::none_of(buckets, [&](const Bucket& bucket) { return array < bucket.arrays; }))
      return own;
    const at::Tensor memory =
        flat_zeros(std::exchange(bytes, 0), at::dtype(at::kByte).device(device));
    for (std::size_t index = 0; index < buckets.size(); ++index) {
      const Bucket& bucket = buckets[index];
      if (array >= bucket.arrays) continue;
      own[index].push_back(alias(memory, bytes, {bucket.cut_into(ranges).length}, bucket.type));
      bytes += bytes_of(bucket);
    }
  }
}

Parity PartLayout::parity_of(const Part& part, bool is_trained) const {
  std::vector<Parity::Run> runs;
  runs.reserve(buckets.size() + 1);
  for (const Bucket& bucket : buckets)
    runs.push_back(
        {bucket.is_trained == is_trained ? bucket.cut_into(part.partition.ranges).length : 0,
         bucket.type, bucket.arrays});
  // Other replicas have copies of it.
  if (is_trained && part.mesh.replicas == 1) runs.push_back({small_bytes, at::kByte, 1});
  const auto members =
      plan::parity_group_of(part.rank, part.mesh, part.partition.parity_groups).size();
  return {runs, static_cast<int>(members), block_bytes, device};
}

}  // namespace troupe::training
