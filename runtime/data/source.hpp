#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <troupe/tensors.hpp>

#include "runtime/job/registry.hpp"

namespace troupe::data {

/// A named run of the values of a flat field: a column of a CSV file, or a slot.
struct Column {
  std::string name;
  std::int64_t width = 1;
  // Of a dense one, over the training set.
  double mean = 0;
  double deviation = 1;
};

/// How a field of floats comes from bytes: (byte / 255 - mean) / deviation, in float32.
struct Pixels {
  std::vector<float> means;  ///< by channel, the first axis of a sample; or none
  std::vector<float> deviations;
};

/// Whether a batch has pixels as the model gets them, or as bytes, for a device to convert.
enum class PixelType { floats, bytes };

/// One of the named tensors of a sample.
struct Field {
  std::string name;
  at::ScalarType type;
  std::vector<std::int64_t> shape;  ///< of one sample
  std::string origin;               ///< where it comes from, for messages
  at::Tensor stored;  ///< optional: the values of all samples, so that they can be checked early
  std::int64_t vocabulary = 0;   ///< optional: its values are token ids below this
  std::vector<Column> columns;   ///< optional: in order, and as wide as the field together
  std::optional<Pixels> pixels;  ///< if it has these, `read` takes a tensor of bytes for it too
  std::vector<float> extremes;   ///< optional, in place of `stored`: values that stand for all

  at::ScalarType type_in(PixelType batch) const {
    return pixels && batch == PixelType::bytes ? at::kByte : type;
  }
};

/// A finite data set that can read any sample by its index.
class IndexedSource {
 public:
  virtual ~IndexedSource() = default;

  virtual std::int64_t size() const = 0;
  virtual const std::vector<Field>& fields() const = 0;
  /// Fills `batch`, which has a contiguous tensor for each field with a row for each index.
  /// Several threads may call it at once.
  virtual void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const = 0;
  /// What trainers call. A source overrides it if its samples vary from epoch to epoch.
  virtual void read_in_epoch(std::int64_t epoch, std::span<const std::int64_t> indices,
                             const NamedTensors& batch) const;
  /// Replaces places in an epoch's shuffled order by the indices of the samples there. It must be a
  /// permutation that depends only on the seed and the epoch. By default any one is as likely.
  virtual void shuffle(std::uint64_t seed, std::int64_t epoch,
                       std::span<std::int64_t> places) const;

  /// Throws `InputError`, which lists the fields that there are.
  const Field& field(const std::string& name) const;
};

struct Sources {
  std::shared_ptr<const IndexedSource> train;
  std::shared_ptr<const IndexedSource> test;  ///< may be null
  std::vector<std::string> notices;           ///< about what may be a slip in the job
};

using SourceFactory = std::function<Sources(const job::Job&)>;

/// What `data.kind` can name.
job::Registry<SourceFactory>& source_registry();

/// Opens a job's data. Throws `InputError`, also if the two sets do not fit together.
Sources open_sources(const job::Job& job);

/// The shape of a batch of `count` samples.
std::vector<std::int64_t> batch_shape(const Field& field, std::int64_t count);

}  // namespace troupe::data
