#pragma once

#include "runtime/training/compute/link.hpp"
#include "runtime/training/trainers/bags.hpp"
#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {

/// What a table has for the rows of some `Bags`.
struct RowValues {
  at::Tensor vectors;
  at::Tensor counts;  ///< shows and clicks
};

/// What the model's first layer and the loss are given.
struct Feed {
  Delivery inputs;
  NamedTensors targets;
};

/// Samples, and the rows that they need. Lists go by the model's lookups.
class Batch {
 public:
  Batch(const TableContext& context, NamedTensors samples, std::size_t servers);

  const NamedTensors& samples() const { return samples_; }
  const std::vector<Bags>& bags() const { return bags_; }

  tables::Pull pull_from(std::size_t server) const;
  /// From each server's answer to that. They may be on its memory.
  std::vector<RowValues> rows_in(const std::vector<tables::Pulled>& answers) const;

  /// Unless gradients are off, it asks for those of the rows, and applies the instance weights.
  Feed feed(const std::vector<RowValues>& rows) const;
  /// On the device, laid out as `tables::Gradients` has them.
  std::vector<at::Tensor> pushed_rows(const NamedTensors& input_gradients) const;
  /// The same on the host, each given to its server. Gives the norm of their gradients.
  double push_rows_into(std::vector<tables::Gradients>& by_server,
                        const NamedTensors& input_gradients) const;

 private:
  at::Tensor labels() const;
  /// [samples, slots, width]
  at::Tensor gradient_of(const models::Lookup& lookup, const NamedTensors& input_gradients) const;
  void weigh(const std::vector<RowValues>& rows, NamedTensors& targets) const;

  const TableContext* context_;
  NamedTensors samples_;
  std::vector<Bags> bags_;
};

/// Of rows that are laid out to be pushed.
double gradient_norm_of(const at::Tensor& rows);

}  // namespace troupe::training
