#include "runtime/training/sampling.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/data/dataset_profile.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::training {
namespace {

std::vector<std::span<std::byte>> bytes_of(const NamedTensors& batch) {
  std::vector<std::span<std::byte>> spans;
  for (const auto& [name, tensor] : batch) {
    spans.emplace_back(static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes());
  }
  return spans;
}

}  // namespace

std::vector<std::string> describe_files(const job::Fingerprints& inputs) {
  std::vector<std::string> lines;
  for (const auto& [key, files] : inputs) {
    for (const job::Fingerprint& file : files) {
      lines.push_back(
          concat("a ", key, " of ", file.bytes, " bytes with CRC-32 ", std::hex, file.crc32));
    }
  }
  return lines;
}

std::vector<std::string> describe_data(const job::Fingerprints& inputs,
                                       const data::Sources& sources) {
  std::vector<std::string> lines = {
      concat(counted(sources.train->size(), "training sample"), " and ",
             counted(sources.test ? sources.test->size() : 0, "test sample"))};
  std::ranges::move(describe_files(inputs), std::back_inserter(lines));
  // Each host looks for the file itself.
  if (const auto* profiled = dynamic_cast<const data::Profiled*>(sources.train.get())) {
    const std::uint64_t hash =
        profiled->depends_on_profile() ? plan::hash_of(profiled->profile().to_json()) : 0;
    lines.push_back(
        concat("means and classes (", job::profile_file, ") with hash ", std::hex, hash));
  }
  return lines;
}

void offer_batches(cluster::BatchExchange& exchange, const data::Sources& sources) {
  exchange.offer([sources](const cluster::BatchOrder& order, const auto& send) {
    const auto& source = order.is_of_test_set ? sources.test : sources.train;
    const auto& [start, count] = order.slice;
    ensure(source && start.offset >= 0 && count > 0 && count <= source->size() - start.offset,
           "a sampler is asked only for samples that there are");
    const auto pixels =
        order.has_pixels_as_bytes ? data::PixelType::bytes : data::PixelType::floats;
    const NamedTensors batch = data::read_batch(*source, order.slice, order.shuffle_seed, pixels);
    for (const std::span<std::byte> bytes : bytes_of(batch)) send(bytes);
  });
}

data::Feeder::Elsewhere from_samplers(cluster::BatchExchange* exchange, DataSet set,
                                      data::PixelType pixels) {
  if (!exchange) return nullptr;
  return
      [exchange, set, pixels](const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed,
                              const NamedTensors& batch, const std::stop_token& stop) {
        return exchange->fetch(
            {set == DataSet::test, slice, shuffle_seed, pixels == data::PixelType::bytes},
            bytes_of(batch), stop);
      };
}

}  // namespace troupe::training
