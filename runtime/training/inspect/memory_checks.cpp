#include "runtime/training/inspect/memory_checks.hpp"

#include <iomanip>

#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/os/host.hpp"

namespace troupe::training {
namespace {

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

/// Of the size of a parameter that is trained: itself, its gradient and the optimizer's state.
int copies_of_a_parameter(const job::Optimizer& optimizer) {
  if (optimizer.kind == job::OptimizerKind::sgd) return optimizer.options.momentum == 0 ? 2 : 3;
  return optimizer.kind == job::OptimizerKind::adagrad ? 3 : 4;
}

}  // namespace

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

std::optional<std::string> lack_of_memory(const job::Job& job, models::State& state) {
  double replica = 0;
  for (const models::Parameter& parameter : state.parameters()) {
    replica += bytes_of(parameter.shape, at::kFloat) *
               (models::is_frozen(job.model, parameter) ? 1 : copies_of_a_parameter(job.optimizer));
  }
  const double bytes = replica * job::mesh_of(job.cluster, job.cluster.workers).replicas;
  const std::int64_t usable = os::usable_memory_bytes();
  if (bytes <= static_cast<double>(usable) || !job.cluster.hosts.empty() ||
      job.cluster.device.front().starts_with("cuda"))
    return std::nullopt;
  return concat("the weights, gradients and optimizer state of ",
                counted(job.cluster.workers, "worker"), " take ", beside_memory(bytes, usable),
                ", so the job needs GPUs or more hosts, or fewer workers or parameters");
}

}  // namespace troupe::training
