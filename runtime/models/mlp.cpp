#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/linear.hpp"

namespace troupe::models {
namespace {

/// With shards, layers go in pairs: the first makes a block of the outputs and the second takes
/// it, so that a pair costs one all-reduce in each direction.
enum class Sharding { none, opens_pair, closes_pair };

struct DenseOptions {
  std::string name;
  LinearSizes sizes;
  Sharding sharding;
  bool first;
  bool last;
  double dropout;
};

/// A Linear, with the ReLU and the dropout that follow it.
class Dense : public SimpleLayer {
 public:
  Dense(State& state, const DenseOptions& options) : options_(options) {
    switch (options.sharding) {
      case Sharding::none:
        linear_ = Linear(state, options.name, options.sizes);
        break;
      case Sharding::opens_pair:
        linear_ = ColumnParallelLinear(state, options.name, options.sizes, Part::own_block);
        break;
      case Sharding::closes_pair:
        linear_ = RowParallelLinear(state, options.name, options.sizes, Part::own_block);
    }
  }

 private:
  at::Tensor transform(const at::Tensor& input, Context& context) override {
    at::Tensor output = linear_(
        options_.first ? input.reshape({input.size(0), -1}).to(at::kFloat) : input, context);
    if (options_.last) return output;
    const Part part = options_.sharding == Sharding::opens_pair ? Part::own_block : Part::whole;
    return dropout(output.relu_(), options_.dropout, context, part);
  }

  DenseOptions options_;
  std::function<at::Tensor(const at::Tensor&, Context&)> linear_;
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
    const Sharding paired = index % 2 == 0 ? Sharding::opens_pair : Sharding::closes_pair;
    const DenseOptions options{.name = std::to_string(2 * index),
                               .sizes = {sizes[index], sizes[index + 1]},
                               .sharding = index < sharded_layers ? paired : Sharding::none,
                               .first = index == 0,
                               .last = index + 1 == layers,
                               .dropout = job.model.dropout};
    model.layers.push_back(recipe<Dense>(options.name, options));
  }
  return model;
}

}  // namespace troupe::models
