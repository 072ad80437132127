#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/linear.hpp"

namespace troupe::models {
namespace {

struct DenseOptions {
  std::string name;
  LinearSizes sizes;
  Parallel parallel;
  bool first;
  bool last;
  double dropout;
};

/// A Linear, with the ReLU and the dropout that follow it.
class Dense : public SimpleLayer {
 public:
  Dense(State& state, const DenseOptions& options)
      : options_(options), linear_(state, options.name, options.sizes, options.parallel) {}

 private:
  at::Tensor transform(const at::Tensor& input, Context& context) override {
    at::Tensor output = linear_(
        options_.first ? input.reshape({input.size(0), -1}).to(at::kFloat) : input, context);
    if (options_.last) return output;
    return dropout(output.relu_(), options_.dropout, context,
                   options_.parallel == Parallel::columns ? std::optional(1) : std::nullopt);
  }

  DenseOptions options_;
  Linear linear_;
};

}  // namespace

Model make_mlp(const job::Job& job, const data::IndexedSource& train) {
  const std::vector<std::int64_t>& sizes = job.model.sizes;
  if (sizes.size() < 2) {
    throw job.error_at("model.sizes", "needs at least the sizes of the input and the output");
  }
  const data::Field& input = train.field("input");
  if (const std::int64_t values = c10::multiply_integers(input.shape); values != sizes.front()) {
    throw job.error_at("model.sizes", concat("starts with ", sizes.front(), ", but a sample of ",
                                             input.origin, " has ", counted(values, "value")));
  }

  Model model;
  const std::size_t layers = sizes.size() - 1;
  const std::size_t sharded_layers = job.cluster.shards > 1 ? layers - layers % 2 : 0;
  for (std::size_t index = 0; index < layers; ++index) {
    const Parallel paired = index % 2 == 0 ? Parallel::columns : Parallel::rows;
    const DenseOptions options{.name = std::to_string(2 * index),
                               .sizes = {sizes[index], sizes[index + 1]},
                               .parallel = index < sharded_layers ? paired : Parallel::none,
                               .first = index == 0,
                               .last = index + 1 == layers,
                               .dropout = job.model.dropout};
    model.layers.push_back(recipe<Dense>(options.name, options));
  }
  return model;
}

}  // namespace troupe::models
