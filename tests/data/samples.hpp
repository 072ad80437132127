#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "messages/text.hpp"
#include "runtime/data/records/record_set.hpp"
#include "runtime/job/job_file.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {

using namespace data::records;

/// `keys` are lines of its `[data]` table.
inline job::Job job_of(const std::string& kind, const std::string& keys) {
  const std::string text = concat(R"(model = {kind = "mlp", sizes = [1, 1]}
train = {epochs = 1, loss = "binary_cross_entropy"}
[data]
kind = ")",
                                  kind, "\"\n", keys);
  return job::parse(text, "/jobs/job.toml").job;
}

/// Some samples' fields, each flat.
struct Batch {
  Batch(const RecordSet& set, const Shape& shape, const std::vector<std::int64_t>& indices)
      : input(indices.size() * shape.moments.size()),
        keys(indices.size() * std::reduce(shape.key_widths.begin(), shape.key_widths.end())),
        target(indices.size()),
        weight(indices.size()),
        id(indices.size() * shape.id_bytes, '?') {
    set.read(indices, shape,
             {input.data(), keys.data(), target.data(), weight.data(),
              reinterpret_cast<std::uint8_t*>(id.data())});
  }

  bool operator==(const Batch&) const = default;

  std::vector<float> input;
  std::vector<std::int64_t> keys;
  std::vector<float> target;
  std::vector<float> weight;
  std::string id;
};

using Floats = std::vector<float>;
using Keys = std::vector<std::int64_t>;

inline std::vector<std::int64_t> indices_of(const RecordSet& set) {
  std::vector<std::int64_t> indices(set.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

/// All the samples of a file that is named "text".
inline Batch samples_of(const job::Job& job, const std::string& text) {
  Statistics statistics(job);
  const RecordSet set(job, {Input::of_text(text)}, statistics);
  statistics.end_set("data.train");
  return {set, statistics.shape(), indices_of(set)};
}

inline void check_refused(const job::Job& job, const std::string& text, std::string_view words) {
  INFO(text.substr(0, 200));
  check_contains(message_from<InputError>([&] { samples_of(job, text); }), words);
}

inline std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  for (std::size_t at = 0; (at = text.find(old, at)) != text.npos; at += fresh.size()) {
    text.replace(at, old.size(), fresh);
  }
  return text;
}

inline std::string repeated(const std::string& text, std::size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

}  // namespace troupe::tests
