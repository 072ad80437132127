// A cluster-node with models that the built-in ones are too well-behaved to stand for. Each has a
// PyTorch twin in odd_models.py. Besides `input` they read `route`, an integer a sample, with which
// a test makes micro-batches, and so ranks, behave differently.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iostream>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/linear.h>
#include <troupe/program.hpp>

#include "messages/text.hpp"
#include "runtime/cluster/self.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/models/linear.hpp"
#include "runtime/models/model.hpp"

namespace troupe::models {
namespace {

constexpr std::int64_t width = 8;
constexpr LinearSizes square{width, width};

using Forward = std::function<NamedTensors(NamedTensors, Context&)>;

/// Declares its variables through `make`, which returns its forward pass.
class FunctionLayer : public Layer {
 public:
  FunctionLayer(State& state, const std::function<Forward(State&)>& make) : forward_(make(state)) {}

  NamedTensors forward(const NamedTensors& inputs, Context& context) override {
    return forward_(inputs, context);
  }

 private:
  Forward forward_;
};

LayerRecipe layer(std::string name, std::function<Forward(State&)> make) {
  return recipe<FunctionLayer>(std::move(name), std::move(make));
}

/// A linear layer whose gradients come from plain autograd, as those of a user's own layer do.
class AutogradLinear {
 public:
  AutogradLinear(State& state, const std::string& name)
      : weight_(state.parameter({name + ".weight", {width, width}, uniform(1)})),
        bias_(state.parameter({name + ".bias", {width}, uniform(1)})) {}

  at::Tensor operator()(const at::Tensor& input) const {
    return at::linear(input, weight_.value, bias_.value);
  }

 private:
  Parameter& weight_;
  Parameter& bias_;
};

std::int64_t route_of(const NamedTensors& tensors) {
  return tensors.at("route")[0].item<std::int64_t>();
}

/// Transforms `input`, and passes all other tensors on.
LayerRecipe hidden(const std::string& name) {
  return layer(name, [name](State& state) {
    return [linear = Linear(state, name, square)](NamedTensors tensors, Context& context) {
      tensors["input"] = linear(tensors.at("input"), context).tanh();
      return tensors;
    };
  });
}

LayerRecipe head() {
  return layer("head", [](State& state) {
    return [linear = Linear(state, "head", square)](const NamedTensors& tensors, Context& context) {
      return NamedTensors{{"output", linear(tensors.at("input"), context)}};
    };
  });
}

/// `never` is not used at all, and `rare` and `seldom` only on route 1.
Forward branches(State& state) {
  state.parameter({"never.weight", {width, width}, uniform(1)});
  state.parameter({"never.bias", {width}, uniform(1)});
  return [rare = AutogradLinear(state, "rare"), seldom = Linear(state, "seldom", square)](
             NamedTensors tensors, Context& context) {
    at::Tensor& input = tensors.at("input");
    if (route_of(tensors) == 1) input = seldom(rare(input).tanh(), context);
    return tensors;
  };
}

/// The route decides which layer runs first, and so whose gradient is ready last.
Forward either_order(State& state) {
  return [left = AutogradLinear(state, "left"), right = AutogradLinear(state, "right")](
             NamedTensors tensors, Context& /*context*/) {
    at::Tensor& input = tensors.at("input");
    input = route_of(tensors) == 1 ? right(left(input).tanh()) : left(right(input).tanh());
    return tensors;
  };
}

Forward throws_on_route_one(State& /*state*/) {
  return [](NamedTensors tensors, Context& /*context*/) {
    if (route_of(tensors) == 1) throw std::runtime_error("this layer cannot take route 1");
    return tensors;
  };
}

/// On route 1 it adds the square root of zero: a finite value with no finite gradient.
Forward steep_on_route_one(State& /*state*/) {
  return [](NamedTensors tensors, Context& /*context*/) {
    at::Tensor& input = tensors.at("input");
    if (route_of(tensors) == 1) input = input + (input * 0).sqrt();
    return tensors;
  };
}

Parameter& tied_weight(State& state) {
  return state.parameter({"tied.weight", {width, width}, uniform(1)});
}

Forward tied_entry(State& state) {
  return [&weight = tied_weight(state)](NamedTensors tensors, Context& /*context*/) {
    tensors["input"] = tensors.at("input").matmul(weight.value).tanh();
    return tensors;
  };
}

Forward tied_exit(State& state) {
  return [&weight = tied_weight(state)](const NamedTensors& tensors, Context& context) {
    return NamedTensors{{"output", linear(tensors.at("input"), weight, nullptr, context)}};
  };
}

/// Sends one tensor of each awkward kind down the model.
Forward fan_out(State& state) {
  return [linear = Linear(state, "fan_out", square)](NamedTensors tensors, Context& context) {
    const at::Tensor input = tensors.at("input");
    const at::Tensor features = linear(input, context);
    tensors["input"] = features.tanh();
    tensors["order"] = input.argsort();
    tensors["mask"] = input.gt(0);
    tensors["constant"] = features.detach().cos().to(at::kDouble);
    tensors["transposed"] = features.t();
    tensors["scalar"] = features.mean();
    tensors["empty"] = features.narrow(1, 0, 0);
    tensors["ignored"] = features * 2;
    return tensors;
  };
}

/// Has no parameters, so alone on a stage it leaves that stage nothing to train.
Forward fan_in(State& /*state*/) {
  return [](const NamedTensors& tensors, Context& /*context*/) {
    const at::Tensor kept = tensors.at("input").gather(1, tensors.at("order")) * tensors.at("mask");
    return NamedTensors{{"input", kept + tensors.at("constant").to(at::kFloat) +
                                      tensors.at("transposed").t() * tensors.at("scalar") +
                                      tensors.at("empty").sum()}};
  };
}

/// Makes `route` scaled copies of each sample along a new axis; route 0 adds no axis.
Forward widen(State& state) {
  return [linear = Linear(state, "widen", square)](NamedTensors tensors, Context& context) {
    at::Tensor features = linear(tensors.at("input"), context);
    if (const std::int64_t copies = route_of(tensors); copies > 0) {
      features = features.unsqueeze(1) * features.new_ones({copies, 1}).cumsum(0).reciprocal();
    }
    return NamedTensors{{"input", features}};
  };
}

Forward narrow(State& state) {
  return [linear = Linear(state, "head", square)](const NamedTensors& tensors, Context& context) {
    const at::Tensor& input = tensors.at("input");
    return NamedTensors{{"output", linear(input.dim() == 3 ? input.mean(1) : input, context)}};
  };
}

/// Once in each process that has a rank. The later its rank, the later it comes to the barrier.
void call_the_roll() {
  static std::once_flag once;
  const cluster::Place place = cluster::own_place();
  if (place.size() < 2) return;
  std::call_once(once, [&] {
    namespace fs = std::filesystem;
    std::this_thread::sleep_for(std::chrono::milliseconds(100) * place.rank);
    fs::create_directories(fs::path(place.role) / std::to_string(place.rank));
    cluster::wait_at_role_barrier();
    std::cerr << troupe::concat(
        "roll call: ", place.role, ' ', place.rank, " of ", place.count_of(place.role), ", ",
        place.global_rank, " of ", place.size(), " in all, with ",
        std::distance(fs::directory_iterator(place.role), {}), " present\n");
  });
}

Forward roll_call(State& /*state*/) {
  return [](NamedTensors tensors, Context& /*context*/) {
    call_the_roll();
    return tensors;
  };
}

/// With samplers, only they read it. Each is asked only after the one before has answered, so they
/// call the roll on the side.
class RollCallSource : public data::IndexedSource {
 public:
  explicit RollCallSource(std::shared_ptr<const IndexedSource> source)
      : source_(std::move(source)) {}

  std::int64_t size() const override { return source_->size(); }
  const std::vector<data::Field>& fields() const override { return source_->fields(); }
  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    if (cluster::own_place().role == sampler_role) std::thread(call_the_roll).detach();
    source_->read(indices, batch);
  }

 private:
  std::shared_ptr<const IndexedSource> source_;
};

void add_model(const std::string& kind, const std::vector<LayerRecipe>& layers) {
  model_registry().add(kind, [layers](const job::Job& /*job*/, const data::IndexedSource&) {
    return Model{.layers = layers, .inputs = {"input", "route"}};
  });
}

/// Every model has four layers, so that each can have a stage of its own.
void add_models() {
  const auto around = [](LayerRecipe middle) {
    return std::vector{hidden("first"), hidden("second"), std::move(middle), head()};
  };
  add_model("branches", around(layer("branches", branches)));
  add_model("either_order", around(layer("either_order", either_order)));
  add_model("throws", around(layer("throws", throws_on_route_one)));
  add_model("roll_call", around(layer("roll_call", roll_call)));
  data::source_registry().add("roll_call", [](const job::Job& job) {
    return data::Sources{std::make_shared<RollCallSource>(data::open_tensors(job).train)};
  });
  add_model("steep", around(layer("steep", steep_on_route_one)));
  add_model("tied", {layer("entry", tied_entry), hidden("first"), hidden("second"),
                     layer("exit", tied_exit)});
  add_model("thrice_tied", {layer("entry", tied_entry), layer("again", tied_entry), hidden("first"),
                            layer("exit", tied_exit)});
  add_model("mixed_tensors",
            {layer("fan_out", fan_out), hidden("first"), layer("fan_in", fan_in), head()});
  add_model("changing_shapes",
            {layer("widen", widen), hidden("first"), hidden("second"), layer("narrow", narrow)});
}

}  // namespace
}  // namespace troupe::models

int main(int argc, char** argv) {
  troupe::models::add_models();
  return troupe::main(argc, argv);
}
