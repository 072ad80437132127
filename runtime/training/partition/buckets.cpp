#include "runtime/training/partition/buckets.hpp"

#include <map>
#include <tuple>

namespace troupe::training {

std::vector<Bucket> fill_buckets(const std::vector<PartitionedParameter>& parameters,
                                 std::int64_t target_bytes) {
  std::vector<Bucket> buckets;
  std::map<std::tuple<std::set<int>, at::ScalarType, std::size_t, bool, int>, std::size_t> open;
  for (std::size_t index = parameters.size(); index-- > 0;) {
    const PartitionedParameter& parameter = parameters[index];
    const at::Tensor& value = parameter.values.front();
    const std::tuple kind(parameter.layers, value.scalar_type(), parameter.slots,
                          value.requires_grad(), parameter.chunk);
    const std::size_t number =
        parameter.is_tied ? buckets.size() : open.try_emplace(kind, buckets.size()).first->second;
    if (number == buckets.size()) {
      buckets.push_back({.type = value.scalar_type(),
                         .arrays = 1 + parameter.slots,
                         .is_trained = value.requires_grad(),
                         .layers = parameter.layers});
    }
    Bucket& bucket = buckets[number];
    bucket.places.push_back({index, {bucket.size, bucket.size + value.numel()}});
    bucket.size += plan::Ranges(value.numel(), 1).length;
    if (!parameter.is_tied && bucket.size * value.element_size() >= target_bytes) open.erase(kind);
  }
  return buckets;
}

}  // namespace troupe::training
