#include <ATen/ATen.h>

#include "runtime/comm/elements.hpp"
#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/comm/tensors/tensor_list.hpp"
#include "tests/comm/cpu_groups.hpp"

namespace troupe::comm::testing {
namespace {

using at::Tensor;

/// How many of the 16-bit values, and of the floats on and around the ties between them, convert
/// otherwise than in LibTorch.
template <class Ours, class Theirs>
int count_differences() {
  const auto differ = [](float one, float other) {
    return std::isnan(one) ? !std::isnan(other)
                           : std::bit_cast<int>(one) != std::bit_cast<int>(other);
  };
  int count = 0;
  for (std::uint32_t bits = 0; bits < 1U << 16; ++bits) {
    const auto half = static_cast<std::uint16_t>(bits);
    count += differ(std::bit_cast<Ours>(half), Theirs(half, Theirs::from_bits()));
  }
  for (std::uint32_t high = 0; high < 1U << 20; ++high) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      const auto value = std::bit_cast<float>(high << 12 | low);
      count += differ(Ours(value), Theirs(value));
    }
  }
  return count;
}

TEST_CASE("16-bit floats convert as LibTorch's do") {
  CHECK(count_differences<Float16, at::Half>() == 0);
  CHECK(count_differences<BFloat16, at::BFloat16>() == 0);
}

TEST_CASE("a buffer is a contiguous tensor of a known type") {
  const auto matrix = at::zeros({2, 3}, at::kBFloat16);
  CHECK(buffer_of(matrix).count == 6);
  CHECK(buffer_of(matrix).type == DataType::bfloat16);
  CHECK_THROWS_AS(buffer_of(matrix.t()), std::invalid_argument);
  CHECK_THROWS_AS(buffer_of(matrix.to(at::kShort)), std::invalid_argument);
  CHECK_THROWS_AS(buffer_of(Tensor()), std::invalid_argument);
}

TEST_CASE("any list of tensors crosses as one") {
  const std::vector<Tensor> list = {at::randn({700, 900}).t(),
                                    Tensor(),
                                    at::randn({}).requires_grad_(),
                                    at::zeros({0, 4}, at::kLong),
                                    at::randn({3}, at::kComplexFloat).conj(),
                                    at::randn({5}) > 0};
  for_each_cpu_group([&](const CpuGroup& kind) {
    with_groups(kind, kind.options(2), [&](Group& group) {
      const int peer = 1 - group.rank();
      auto first = send_tensors(list, peer, group);
      auto second = send_tensors({}, peer, group);
      const auto received = recv_tensors(peer, group);
      CHECK(recv_tensors(peer, group).empty());
      first.wait();
      second.wait();
      CHECK(std::equal(list.begin(), list.end(), received.begin(), received.end(),
                       [](const Tensor& one, const Tensor& other) {
                         if (!one.defined() || !other.defined())
                           return one.defined() == other.defined();
                         return one.dtype() == other.dtype() && one.equal(other) &&
                                one.requires_grad() == other.requires_grad();
                       }));
    });
  });
}

TEST_CASE("sharded layers have the output and the gradients of whole ones") {
  const auto leaf = [](const Tensor& tensor) { return tensor.detach().clone().requires_grad_(); };
  const auto input = leaf(at::randn({2, 5, 4}, at::kDouble));
  const auto up = leaf(at::randn({4, 6}, at::kDouble));
  const auto down = leaf(at::randn({6, 3}, at::kDouble));
  const auto output = input.matmul(up).softmax(-1).matmul(down);
  output.square().sum().backward();

  with_groups(over_shm, over_shm.options(3), [&](Group& group) {
    const auto block = [&](const Tensor& whole, int axis) {
      return whole.chunk(3, axis)[group.rank()];
    };
    const auto x = leaf(input);
    const auto columns = leaf(block(up, 1));
    const auto rows = leaf(block(down, 0));
    const auto hidden = comm::concat(identity(x, group).matmul(columns), group).softmax(-1);
    const auto y = all_reduce(split(hidden, group).matmul(rows), group);
    y.square().sum().backward();
    CHECK(y.allclose(output));
    CHECK(x.grad().allclose(input.grad()));
    CHECK(columns.grad().allclose(block(up.grad(), 1)));
    CHECK(rows.grad().allclose(block(down.grad(), 0)));
    CHECK_THROWS_AS(split(x, group), std::invalid_argument);
  });
}

}  // namespace
}  // namespace troupe::comm::testing
