#include "runtime/plan/sum_tree.hpp"

#include <string>

#include <doctest/doctest.h>

namespace troupe::tests {
namespace {

using plan::Span;

/// The tree as its definition gives it, in brackets.
std::string sum_of(Span run) {
  if (run.size() == 1) return std::to_string(run.begin);
  const auto half = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(run.size()) / 2);
  return '(' + sum_of({run.begin, run.begin + half}) + '+' + sum_of({run.begin + half, run.end}) +
         ')';
}

/// Sums with a stack, as the engine does.
struct Adder {
  void add(Span node, const std::string& value) {
    values.push_back(value);
    stack.push(node, [&](std::size_t level) {
      values[level] = '(' + values[level] + '+' + values.back() + ')';
      values.pop_back();
    });
  }

  plan::SumStack stack;
  std::vector<std::string> values;
};

TEST_CASE("micro-batches are summed in one order, however they are dealt") {
  for (std::int64_t count = 1; count <= 70; ++count) {
    for (int replicas = 1; replicas <= 12; ++replicas) {
      Adder whole{plan::SumStack(count)};
      for (int replica = 0; replica < replicas; ++replica) {
        const Span share = plan::share_of(count, replicas, replica);
        Adder own{plan::SumStack(count)};
        for (std::int64_t leaf = share.begin; leaf < share.end; ++leaf) {
          own.add({leaf, leaf + 1}, std::to_string(leaf));
          REQUIRE(own.values.size() <= 2 * std::bit_width<std::uint64_t>(share.size()));
        }
        const std::vector<Span> nodes = plan::nodes_of(share, count);
        for (std::size_t node = 0; node < nodes.size(); ++node) {
          whole.add(nodes[node], own.values.at(node));
        }
      }
      REQUIRE(whole.values == std::vector{sum_of({0, count})});
    }
  }
}

}  // namespace
}  // namespace troupe::tests
