// User code that tries what the examples do not. test_library.py has the PyTorch twin of `tokens`.

#include <fstream>
#include <stdexcept>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <troupe/troupe.hpp>

namespace {

namespace nn = torch::nn;
using troupe::NamedTensors;

constexpr std::int64_t vocabulary = 11;
constexpr std::int64_t width = 8;

/// Takes integers, and sends `scale` on to a layer further down.
struct Entry : nn::Module {
  nn::Embedding rows = register_module("rows", nn::Embedding(vocabulary, width));

  NamedTensors forward(const NamedTensors& inputs) {
    return {{"output", rows(inputs.at("input")).mean(1)}, {"scale", inputs.at("scale")}};
  }
};

/// Has a frozen weight, an unused one, and one module under two names.
struct Odd : nn::Module {
  torch::Tensor fixed = register_parameter("fixed", torch::randn({width, width}).t(), false);
  torch::Tensor unused = register_parameter("unused", torch::randn(width));
  nn::Linear first = register_module("first", nn::Linear(width, width));
  nn::Linear again = register_module("again", first);

  NamedTensors forward(const NamedTensors& inputs) {
    return {{"output", again(first(inputs.at("output").mm(fixed)).tanh()) * inputs.at("scale")}};
  }
};

void describe_tokens(troupe::Model& model, const troupe::Settings& /*settings*/) {
  model.set_inputs({"input", "scale"});
  model.emplace<Entry>("entry");
  model.add("body",
            [] { return nn::Sequential(nn::Linear(width, width), nn::BatchNorm1d(width)); });
  model.emplace<Odd>("odd");
  model.emplace<nn::Linear>("head", nn::LinearOptions(width, vocabulary).bias(false));
  model.tie("head.weight", "entry.rows.weight");
}

// `sharded` has a twin too. Its output is made of a head's losses and scores.

struct Gated : troupe::ShardedModule {
  using Columns = troupe::ColumnParallelLinear;
  using Rows = troupe::RowParallelLinear;
  std::shared_ptr<Columns> up = register_module("up", std::make_shared<Columns>(width, 24, 2));
  std::shared_ptr<Rows> down = register_module("down", std::make_shared<Rows>(12, width));

  torch::Tensor forward(const torch::Tensor& states) const {
    const std::vector<torch::Tensor> halves = up->forward(states).chunk(2, -1);
    const torch::Tensor whole = shards().gather(halves[0] * halves[1].sigmoid());
    return states + down->forward(shards().split(whole.flip(-1)));
  }
};

struct Predicting : troupe::ParallelEmbedding {
  using ParallelEmbedding::ParallelEmbedding;

  NamedTensors forward(const NamedTensors& inputs) const {
    const torch::Tensor& states = inputs.at("output");
    return {{"output", losses(states, inputs.at("next")) + scores(states).mean(-1)}};
  }
};

void describe_sharded(troupe::Model& model, const troupe::Settings& /*settings*/) {
  model.set_inputs({"input", "next"});
  model.emplace<troupe::ParallelEmbedding>("rows", vocabulary, width);
  model.emplace<Gated>("gated");
  model.emplace<Predicting>("head", vocabulary, width);
  model.tie("head.weight", "rows.weight");
}

struct Clicks : nn::Module {
  nn::Linear linear;

  explicit Clicks(std::int64_t inputs) : linear(register_module("linear", nn::Linear(inputs, 1))) {}
  torch::Tensor forward(const torch::Tensor& rows) { return linear(rows.flatten(1)); }
};

void describe_clicks(troupe::Model& model, const troupe::Settings& /*settings*/) {
  model.set_inputs({});
  const auto [slots, features] = model.look_up("items", 4);
  model.emplace<Clicks>("top", slots * features);
}

// `faulty` is a model, a data set, a loss and a hook. The option `fault` says which goes wrong, and
// each does so on sample 21, which is in step 3.

constexpr std::int64_t bad_sample = 21;

std::string fault_of(const troupe::Settings& settings) {
  return settings.model_options.get("fault", "none");
}

void throw_on_bad_sample(const torch::Tensor& indices) {
  if (indices.eq(bad_sample).any().item<bool>()) throw std::runtime_error("my own\nfault");
}

struct Counting : troupe::DataSet {
  std::string fault;

  explicit Counting(std::string which) : fault(std::move(which)) {}
  std::int64_t size() const override { return 64; }

  NamedTensors sample(std::int64_t index) const override {
    const torch::Tensor number = torch::full({1}, index, torch::kFloat);
    if (fault == "data") throw_on_bad_sample(number);
    const bool is_wide = fault == "shape" && index == bad_sample;
    return {{"input", number},
            {"target", is_wide ? number.repeat(2) : number},
            {"noise", torch::rand(1)}};
  }
};

struct Tripwire : nn::Module {
  torch::Tensor gain = register_parameter("gain", torch::ones(1));
  bool is_in_backward;

  explicit Tripwire(bool in_backward) : is_in_backward(in_backward) {}

  torch::Tensor forward(const torch::Tensor& input) {
    torch::Tensor output = input * gain;
    if (!is_in_backward) {
      throw_on_bad_sample(input);
    } else if (output.requires_grad()) {
      output.register_hook([input](const torch::Tensor&) { throw_on_bad_sample(input); });
    }
    return output;
  }
};

void describe_faulty(troupe::Model& model, const troupe::Settings& settings) {
  const std::string fault = fault_of(settings);
  if (fault == "layer" || fault == "backward") model.emplace<Tripwire>("trip", fault != "layer");
  model.emplace<nn::Linear>("first", fault == "size" ? 5 : 1, 2);
  model.emplace<nn::Linear>("last", 2, 1);
  if (fault == "shared") model.add("shared", [only = nn::Linear(1, 1)] { return only; });
  if (fault == "tie") model.tie("last.weight", "frist.weight");
}

/// Its value is the mean of the data's noise, so the history shows what was drawn.
struct NoiseLoss : troupe::Loss {
  std::string fault;

  explicit NoiseLoss(std::string which) : fault(std::move(which)) {}
  std::vector<std::string> targets() const override { return {"target", "noise"}; }

  troupe::Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    if (fault == "loss") throw_on_bad_sample(batch.at("target"));
    const torch::Tensor losses = outputs.at("output") * 0 + batch.at("noise");
    if (fault == "fraction") return {losses.sum(), torch::full({}, 2.5)};
    return {fault == "unsummed" ? losses.repeat({1, 2}) : losses.sum(), losses.size(0)};
  }
};

/// Writes a line for each step to a file for each rank, with the sizes that the options list.
troupe::StepHook make_diary(const troupe::Settings& settings) {
  return [&settings](const troupe::StepInfo& step) {
    if (fault_of(settings) == "hook" && step.step == 3 && step.rank == 1) throw 3;
    std::ofstream diary("diary-" + std::to_string(step.rank), std::ios::app);
    diary << step.step << ' ' << step.workers << ' ' << step.loss;
    for (const auto& part : settings.data_options.get<std::vector<troupe::Options>>("parts", {})) {
      for (const double size : part.get<std::vector<double>>("sizes")) diary << ' ' << size;
    }
    diary << '\n';
  };
}

}  // namespace

TROUPE_PLUGIN(registry) {
  using troupe::Settings;
  registry.add_model("tokens", describe_tokens);
  registry.add_model("sharded", describe_sharded);
  registry.add_model("clicks", describe_clicks);
  registry.add_model("faulty", describe_faulty);
  registry.add_data("faulty", [](const Settings& settings) {
    const std::string fault = fault_of(settings);
    return troupe::DataSets{std::make_shared<Counting>(fault),
                            fault == "test" ? std::make_shared<Counting>("data") : nullptr};
  });
  registry.add_loss("faulty", [](const Settings& settings) {
    return std::make_unique<NoiseLoss>(fault_of(settings));
  });
  registry.add_hook("diary", make_diary);
}
