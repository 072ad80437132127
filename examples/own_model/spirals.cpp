// Tells the arms of a spiral apart. All four things that a user can bring are here; any of them can
// be left out for a built-in one.

#include "spirals.hpp"

#include <cmath>
#include <iostream>
#include <numbers>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <troupe/troupe.hpp>

namespace {

namespace nn = torch::nn;

/// Points on the arms of a spiral, with the arm as the target.
class Spirals : public troupe::DataSet {
 public:
  Spirals(std::int64_t samples, std::int64_t arms) : arms_(torch::randint(arms, {samples})) {
    const torch::Tensor radius = torch::rand(samples) * 0.9 + 0.1;
    const torch::Tensor turns = radius + arms_ / arms + torch::randn(samples) * 0.02;
    const torch::Tensor angle = turns * 2 * std::numbers::pi;
    points_ = torch::stack({radius * angle.cos(), radius * angle.sin()}, 1);
  }

  std::int64_t size() const override { return points_.size(0); }

  troupe::NamedTensors sample(std::int64_t index) const override {
    return {{"input", points_[index]}, {"target", arms_[index]}};
  }

 private:
  torch::Tensor arms_;
  torch::Tensor points_;
};

troupe::DataSets open_spirals(const troupe::Settings& settings) {
  const auto samples = settings.data_options.get<std::int64_t>("samples");
  const auto arms = settings.data_options.get<std::int64_t>("arms");
  return {.train = std::make_shared<Spirals>(samples, arms),
          .test = std::make_shared<Spirals>(samples / 4, arms)};
}

/// An ordinary module, which knows nothing of Troupe.
class Block : public nn::Module {
 public:
  Block(std::int64_t width, double dropout)
      : linear_(register_module("linear", nn::Linear(width, width))),
        norm_(register_module("norm", nn::BatchNorm1d(width))),
        dropout_(register_module("dropout", nn::Dropout(dropout))) {}

  torch::Tensor forward(const torch::Tensor& input) {
    return input + dropout_(norm_(linear_(input)).relu());
  }

 private:
  nn::Linear linear_;
  nn::BatchNorm1d norm_;
  nn::Dropout dropout_;
};

void describe_network(troupe::Model& model, const troupe::Settings& settings) {
  const troupe::Options& options = settings.model_options;
  const auto width = options.get<std::int64_t>("width", 64);
  model.emplace<nn::Linear>("stem", model.shape_of("input").at(0), width);
  for (int block = 0; block < options.get("blocks", 3); ++block) {
    model.emplace<Block>("blocks." + std::to_string(block), width, options.get("dropout", 0.0));
  }
  model.emplace<nn::Linear>("head", width, settings.data_options.get<std::int64_t>("arms"));
}

/// Cross entropy that counts for less where the model is already sure.
class FocalLoss : public troupe::Loss {
  troupe::Tally loss(const troupe::NamedTensors& outputs,
                     const troupe::NamedTensors& batch) const override {
    const torch::Tensor log_chance =
        outputs.at("output").log_softmax(1).gather(1, batch.at("target").unsqueeze(1));
    return {-((1 - log_chance.exp()).square() * log_chance).sum(), log_chance.size(0)};
  }

  std::map<std::string, troupe::Tally> metrics(const troupe::NamedTensors& outputs,
                                               const troupe::NamedTensors& batch) const override {
    const torch::Tensor is_right = outputs.at("output").argmax(1) == batch.at("target");
    return {{"accuracy", {is_right.sum(), is_right.size(0)}}};
  }
};

/// Says in the first worker's log when the loss has halved again.
troupe::StepHook make_milestones(const troupe::Settings& /*settings*/) {
  return [goal = HUGE_VAL](const troupe::StepInfo& step) mutable {
    if (step.rank != 0 || !(step.loss < goal)) return;
    std::cerr << "milestone: step " << step.step << " has a loss of " << step.loss << '\n';
    goal = step.loss / 2;
  };
}

}  // namespace

void register_spirals(troupe::Registry& registry) {
  registry.add_data("spirals", open_spirals);
  registry.add_model("residual", describe_network);
  registry.add_loss("focal", [](const troupe::Settings&) { return std::make_unique<FocalLoss>(); });
  registry.add_hook("milestones", make_milestones);
}
