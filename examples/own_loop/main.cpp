// A policy learns to balance a pole, by REINFORCE, in a loop that is plain LibTorch. The lines that
// end in "+" are all that it takes to make that data-parallel, and able to lose a worker.

#include <cmath>
#include <random>
#include <vector>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <troupe/loop.hpp>  // +

#include "cart_pole.hpp"

namespace nn = torch::nn;

/// Each move of some episodes: what the policy saw, what it did, and how long the pole then stood.
struct Moves {
  std::vector<float> states, actions, returns;
};

Moves play(nn::Sequential& policy, std::int64_t episodes, std::uint64_t seed) {
  constexpr int longest_episode = 200;
  constexpr float discount = 0.99F;
  const torch::NoGradGuard no_gradients;
  std::mt19937_64 random(seed);
  Moves moves;
  for (std::int64_t episode = 0; episode < episodes; ++episode) {
    int length = 0;
    for (CartPole cart(random); !cart.has_fallen() && length < longest_episode; ++length) {
      const torch::Tensor state = torch::tensor(at::ArrayRef<float>(cart.state()));
      const float chance = policy->forward(state).sigmoid().item<float>();
      const bool to_the_right = std::bernoulli_distribution(chance)(random);
      moves.states.insert(moves.states.end(), cart.state().begin(), cart.state().end());
      moves.actions.push_back(to_the_right ? 1 : 0);
      cart.push(to_the_right);
    }
    for (; length > 0; --length) {
      moves.returns.push_back((1 - std::pow(discount, static_cast<float>(length))) /
                              (1 - discount));
    }
  }
  return moves;
}

void train(troupe::Loop& loop) {  // +
  nn::Sequential policy(nn::Linear(4, 32), nn::Tanh(), nn::Linear(32, 1));
  torch::optim::Adam optimizer(policy->parameters());
  loop.keep(*policy);    // +
  loop.keep(optimizer);  // +

  while (loop.next_step()) {                                  // +
    const std::int64_t episodes = loop.share().count;         // +
    const Moves moves = play(policy, episodes, loop.seed());  // +
    const auto count = std::ssize(moves.actions);
    const torch::Tensor states = torch::tensor(moves.states).view({count, 4});
    const torch::Tensor actions = torch::tensor(moves.actions);
    const torch::Tensor returns = torch::tensor(moves.returns);

    const torch::Tensor logits = policy->forward(states).squeeze(1);
    const torch::Tensor log_chances = torch::log_sigmoid(logits * (2 * actions - 1));
    const torch::Tensor loss = -(log_chances * (returns - returns.mean())).mean();
    optimizer.zero_grad();
    if (!loop.backward(loss, count)) continue;                                // +
    optimizer.param_groups().front().options().set_lr(loop.learning_rate());  // +
    optimizer.step();
    loop.report("length", static_cast<double>(count), episodes);  // +
  }
}

int main(int argc, char** argv) {
  troupe::register_loop("cart_pole", train);  // +
  return troupe::main(argc, argv);            // +
}
