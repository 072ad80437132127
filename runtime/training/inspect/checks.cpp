#include "runtime/training/inspect/checks.hpp"

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <unordered_set>
#include <utility>

#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/store.hpp"
#include "runtime/checkpoint/table_files.hpp"
#include "runtime/os/host.hpp"
#include "runtime/training/inspect/trial.hpp"

namespace troupe::training {
namespace {

using Keys = std::unordered_set<std::int64_t>;

std::span<const std::int64_t> values_of(const at::Tensor& contiguous) {
  return {contiguous.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(contiguous.numel())};
}

Keys missing_from(const checkpoint::StoredTables::Parts& table, Keys keys) {
  for (const auto& [server, columns] : table) {
    const std::span<const std::byte> bytes = columns.at("keys").bytes;
    for (std::size_t at = 0; at < bytes.size() && !keys.empty(); at += sizeof(std::int64_t)) {
      std::int64_t key = 0;
      std::memcpy(&key, &bytes[at], sizeof key);
      keys.erase(key);
    }
  }
  return keys;
}

std::optional<checkpoint::StoredTables> tables_to_start_from(const job::Job& job) {
  try {
    std::vector<std::string> ignored;
    return std::make_optional<checkpoint::StoredTables>(
        checkpoint::find_checkpoint(job.checkpoint.from, ignored));
  } catch (const InputError&) {  // a run that has begun does without it, and any other says why not
    return std::nullopt;
  }
}

double bytes_of(const models::Shape& shape, at::ScalarType type) {
  return static_cast<double>(c10::multiply_integers(shape)) *
         static_cast<double>(at::elementSize(type));
}

bool fits(double bytes) { return bytes <= static_cast<double>(os::memory_bytes()); }

std::string beside_memory(double bytes, std::int64_t memory_bytes) {
  constexpr double gibibyte = 1 << 30;
  return concat(std::fixed, std::setprecision(1), bytes / gibibyte,
                " GiB, and this host's memory is ", static_cast<double>(memory_bytes) / gibibyte,
                " GiB");
}

}  // namespace

std::vector<std::string> unread_columns(const job::Job& job, const models::Model& model,
                                        const models::Loss& loss) {
  std::vector<std::string> read = loss.targets();
  read.insert(read.end(), model.inputs.begin(), model.inputs.end());
  for (const models::Lookup& lookup : model.lookups) read.push_back(lookup.field);
  std::vector<std::string> notices;
  const auto check = [&](bool is_named, const char* key, const char* field) {
    if (!is_named || std::ranges::count(read, field) > 0) return;
    notices.push_back(concat(key, " has no effect: neither the model ", printable(job.model.kind),
                             " nor the loss reads '", field, '\''));
  };
  check(!job.data.dense.empty(), "data.dense", "input");
  check(!job.data.sparse.empty(), "data.sparse", "keys");
  check(!job.data.weight.empty() && !job.train.infer, "data.weight", "weight");
  return notices;
}

std::vector<std::string> unknown_columns(const job::Job& job, const models::Model& model,
                                         const data::IndexedSource& source) {
  constexpr std::int64_t most_samples = 10'000;
  constexpr std::int64_t most_keys = 1 << 22;
  if (model.lookups.empty() || job.checkpoint.from.empty()) return {};
  const std::optional<checkpoint::StoredTables> stored = tables_to_start_from(job);
  std::vector<std::string> notices;
  for (const models::Lookup& lookup : model.lookups) {
    if (!stored || !stored->by_name().contains(lookup.table)) continue;
    const data::Field& field = source.field(lookup.field);
    const std::int64_t samples =
        std::clamp<std::int64_t>(most_keys / c10::multiply_integers(field.shape), 1, most_samples);
    const at::Tensor batch = first_samples(source, samples).at(lookup.field);
    const at::Tensor keys = batch.reshape({batch.size(0), -1});
    const Keys unknown = missing_from(stored->by_name().at(lookup.table),
                                      {values_of(keys).begin(), values_of(keys).end()});
    for (std::int64_t first = 0; const data::Column& slot : models::slots_in(field)) {
      const at::Tensor padded =
          keys.narrow(1, std::exchange(first, first + slot.width), slot.width);
      const at::Tensor own = padded.masked_select(padded.ne(0));
      const std::int64_t count = std::ranges::count_if(
          values_of(own), [&](std::int64_t key) { return unknown.contains(key); });
      if (2 * count <= own.numel()) continue;
      notices.push_back(
          concat("the model has never seen ", 100 * count / own.numel(), "% of the values of ",
                 quote(slot.name), " in the first ", counted(keys.size(0), "sample"),
                 "; see that they are written as in training, where 00042 is not 42"));
    }
  }
  return notices;
}

void check_size(const job::Job& job, const models::Parameter& parameter) {
  if (fits(2 * bytes_of(parameter.shape, at::kFloat))) return;
  throw job.error_at("model.kind",
                     concat(quote(parameter.name), " has shape [", join(parameter.shape),
                            "], and with its gradient exceeds this host's memory"));
}

void check_size(const job::Job& job, const data::IndexedSource& source, std::int64_t micro_batch) {
  constexpr int read_ahead = 3;
  const std::int64_t samples = std::min(micro_batch, source.size());
  for (const data::Field& field : source.fields()) {
    const double bytes =
        read_ahead * static_cast<double>(samples) * bytes_of(field.shape, field.type);
    if (fits(bytes) || !job.cluster.hosts.empty()) continue;
    const char* key = job.data.kind == "images" ? "data.size" : "train.batch";
    throw job.error_at(
        key,
        concat("with a sample of shape [", join(field.shape), "], the micro-batches of ", samples,
               " that a worker reads ahead take ", beside_memory(bytes, os::memory_bytes()),
               "; lower ", key, " or train.micro_batch"));
  }
}

}  // namespace troupe::training
