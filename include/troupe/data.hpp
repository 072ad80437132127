#pragma once

#include <cstdint>
#include <memory>

#include <troupe/tensors.hpp>

namespace troupe {

/// A finite set of samples, any of which can be read by its index. Troupe shuffles, batches and
/// deals them.
class DataSet {
 public:
  virtual ~DataSet() = default;

  virtual std::int64_t size() const = 0;
  /// CPU tensors with no batch axis, whose names, shapes and types are those of sample 0. Several
  /// threads may call it at once.
  virtual NamedTensors sample(std::int64_t index) const = 0;
};

struct DataSets {
  std::shared_ptr<const DataSet> train;
  std::shared_ptr<const DataSet> test = nullptr;
};

}  // namespace troupe
