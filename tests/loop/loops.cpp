// A program with two loops that use all that `troupe::Loop` offers, and two roles. cases.py has
// the first loop's PyTorch twin. `[model.options]` make them misbehave.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include <torch/nn/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>
#include <troupe/loop.hpp>

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

torch::Tensor wave(std::int64_t size, double frequency) {
  return (torch::arange(size, torch::kDouble) * frequency).sin().to(torch::kFloat);
}

/// Has LibTorch look for CUDA before `main`, as a user's global module or tensor may.
[[maybe_unused]] const bool has_cudnn = at::Context::hasCuDNN();

struct Net : torch::nn::Module {
  torch::Tensor weight = register_parameter("weight", wave(12, 0.7).view({3, 4}));
  torch::Tensor rare = register_parameter("rare", torch::ones(4));
  torch::Tensor never = register_parameter("never", torch::ones(2));
  torch::Tensor frozen = register_parameter("frozen", wave(4, 1.3), false);
  /// Forward passes change it, as they do batch norm's, and differently on each rank.
  torch::Tensor passes = register_buffer("passes", torch::zeros({}, torch::kLong));
};

void check(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

/// False if the step has been interrupted.
bool try_every_operation(troupe::Group& group) {
  const int rank = group.rank();
  const int size = group.size();
  const torch::Tensor column = torch::full({2, 2}, rank).select(1, 0);
  torch::Tensor all;
  if (!group.all_gather(column, all)) return false;
  check(all.equal(torch::arange(size).unsqueeze(1).expand({size, 2})), "all_gather");
  if (!group.broadcast(column, size - 1)) return false;
  check(column.eq(size - 1).all().item<bool>(), "broadcast");
  const torch::Tensor least = torch::tensor(rank + 3.5);
  if (!group.all_reduce(least, troupe::Reduce::min)) return false;
  check(least.item<double>() == 3.5, "all_reduce");
  const torch::Tensor token = torch::tensor(0);
  if (rank > 0 && !group.receive(token, rank - 1)) return false;
  check(token.item<int>() == rank, "receive");
  return (rank + 1 == size || group.send(token + 1, rank + 1)) && group.barrier();
}

/// Does what the options ask for at this point of this step. Only an exception comes again.
void misbehave(troupe::Loop& loop, const std::string& point) {
  const troupe::Options& options = loop.settings().model_options;
  if (!options.contains(point)) return;
  const auto order = options.get<troupe::Options>(point);
  const int rank = loop.place().trainer_rank();
  if (order.get<int>("step") != loop.step() || order.get("rank", rank) != rank) return;
  const auto action = order.get<std::string>("action");
  if (action == "throw") throw std::runtime_error("out of\nluck");
  if (action == "talk") check(loop.workers().barrier(), "barrier");
  if (!fs::create_directory(point)) return;
  if (action == "die") std::raise(SIGKILL);
  while (!fs::exists("go-on")) std::this_thread::sleep_for(10ms);
}

void regress(troupe::Loop& loop) {
  const troupe::Options& options = loop.settings().model_options;
  Net net;
  const torch::Tensor bias = torch::zeros(4, torch::requires_grad());
  const torch::Tensor baseline = torch::zeros({});
  torch::optim::Adam optimizer({net.weight, net.rare, net.never, bias},
                               torch::optim::AdamOptions().weight_decay(0.1));
  loop.keep(net);
  loop.keep(optimizer);
  loop.keep(baseline, "baseline");
  if (options.get("keeps_bias", true)) loop.keep(bias, "bias");

  const auto batch = options.get<std::int64_t>("batch");
  while (loop.next_step()) {
    if (loop.step() == options.get("returns_in", 0)) return;
    const auto [first, count] = loop.share();
    const auto step = static_cast<double>(loop.step());
    const torch::Tensor input = wave(batch * 3, step).view({batch, 3}).narrow(0, first, count);
    const torch::Tensor target = input.sum(1, true).cos();
    net.passes += 1 + loop.place().rank;
    misbehave(loop, "before_talking");
    const torch::Tensor total = target.sum();
    if (!try_every_operation(loop.workers()) || !loop.workers().all_reduce(total)) continue;

    torch::Tensor output = input.matmul(net.weight) + net.frozen + bias + baseline;
    if (first == 0 && loop.step() % 3 == 0) {
      output = torch::cat({output.slice(0, 0, 1) * net.rare, output.slice(0, 1)});
    }
    const torch::Tensor loss = (output - target).square().mean();
    const bool overlaps = options.get("overlaps", false);
    if (!overlaps) loss.backward();
    loop.report("target", target.sum().item<double>(), count);
    misbehave(loop, "before_reducing");
    if (!(overlaps ? loop.backward(loss) : loop.reduce_gradients(loss))) continue;

    optimizer.param_groups().front().options().set_lr(loop.learning_rate());
    optimizer.step();
    misbehave(loop, "in_update");
    baseline.lerp_(total / batch, 0.1);
  }

  std::ofstream last("last-" + std::to_string(loop.place().rank));
  for (const torch::Tensor& tensor : {net.weight, net.rare, net.passes, bias, baseline}) {
    const torch::Tensor values = tensor.detach().flatten();
    for (std::int64_t index = 0; index < values.numel(); ++index) {
      last << std::hexfloat << values[index].item<double>() << '\n';
    }
  }
}

/// A generator and a critic with dropout and batch norm, which take turns. Its test loss is least
/// after step 4.
void duel(troupe::Loop& loop) {
  namespace nn = torch::nn;
  nn::Linear generator(2, 3);
  nn::Sequential critic(nn::Linear(3, 8), nn::BatchNorm1d(8), nn::Dropout(0.2), nn::Linear(8, 1));
  critic->to(loop.settings().model_options.get("doubles", false) ? torch::kDouble : torch::kFloat);
  torch::optim::Adam generator_optimizer(generator->parameters());
  torch::optim::SGD critic_optimizer(critic->parameters(),
                                     torch::optim::SGDOptions(0.1).momentum(0.9));
  loop.keep(*generator, "generator");
  loop.keep(*critic, "critic");
  loop.keep(generator_optimizer, "generator");
  loop.keep(critic_optimizer, "critic");
  loop.evaluate_with(10, [&](troupe::Share share) {
    const double middle =
        static_cast<double>(share.first) + static_cast<double>(share.count - 1) / 2;
    return std::map<std::string, double>{{"loss", std::abs(loop.step() - 4)}, {"place", middle}};
  });

  while (loop.next_step()) {
    const std::int64_t count = loop.share().count;
    torch::Tensor loss;
    if (count > 0) {
      const torch::Tensor fake = generator(torch::randn({count, 2}));
      loss = critic->forward(fake.to(critic->parameters().front().scalar_type()))
                 .tanh()
                 .square()
                 .mean();
    }
    misbehave(loop, "before_reducing");
    if (!loop.backward(loss)) continue;
    loop.step() % 2 == 0 ? generator_optimizer.step() : critic_optimizer.step();
  }
}

/// Each comes to the barrier only after the one before it has signed in.
void call_the_roll(troupe::Role& role) {
  const troupe::Place place = role.place();
  const fs::path folder = "roll-" + place.role;
  while (place.rank > 0 && !fs::exists(folder / std::to_string(place.rank - 1))) {
    if (!role.wait(100ms)) return;
  }
  fs::create_directories(folder / std::to_string(place.rank));
  if (!role.barrier()) return;
  std::cout << place.role << ' ' << place.rank << " of " << place.count_of(place.role) << ", "
            << place.global_rank << " of " << place.size() << " in all, with "
            << std::distance(fs::directory_iterator(folder), {}) << " present" << std::endl;
  if (role.settings().model_options.get("asks_trainer_rank", -1) == place.global_rank) {
    place.trainer_rank();
  }
  if (!role.wait(24h)) std::cout << "the job has ended" << std::endl;
}

}  // namespace

int main(int argc, char** argv) {
  troupe::register_loop("regress", regress);
  troupe::register_loop("duel", duel);
  troupe::register_role("judge", call_the_roll);
  troupe::register_role("actor", call_the_roll);
  return troupe::main(argc, argv);
}
