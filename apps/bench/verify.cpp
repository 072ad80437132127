// Rank r holds a random matrix X_r. Every rank can make every other's from its seed, so it knows
// what each operation should give without the group's help.

#include <functional>
#include <stdexcept>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "apps/bench/commands.hpp"
#include "apps/bench/report.hpp"
#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/comm/tensors/tensor_list.hpp"
#include "runtime/data/staging.hpp"

namespace troupe::bench {
namespace {

using at::Tensor;
using comm::buffer_of;
using comm::Reduction;

bool same(const Tensor& actual, const Tensor& expected) {
  return actual.scalar_type() == expected.scalar_type() && actual.cpu().equal(expected.cpu());
}

/// For sums, whose last bits depend on their order.
bool close(const Tensor& actual, const Tensor& expected) {
  return actual.sizes() == expected.sizes() && actual.cpu().allclose(expected, 1e-4, 1e-4);
}

/// Each case returns whether this rank got what it should.
class Cases {
 public:
  Cases(const Member& member, std::size_t large_bytes)
      : group_(member.group()),
        device_(data::torch_device(member.device())),
        rank_(member.rank()),
        size_(member.size()),
        root_(size_ > 1 ? 1 : 0),
        next_((rank_ + 1) % size_),
        previous_((rank_ + size_ - 1) % size_),
        large_bytes_(static_cast<std::int64_t>(large_bytes)) {
    const auto rounded = [&](int length) { return (length + size_ - 1) / size_ * size_; };
    for (int rank = 0; rank < size_; ++rank) {
      x_.push_back(
          at::randn({rounded(10), rounded(1000)}, at::detail::createCPUGenerator(rank + 1)));
    }
    sum_ = at::stack(x_).sum(0);
  }

  bool allgather() {
    const auto input = own();
    const auto output = blank(at::cat(x_));
    group_.all_gather(buffer_of(input), buffer_of(output)).wait();
    return same(output, at::cat(x_));
  }

  bool gather() {
    const auto input = own();
    const auto output = blank(at::cat(x_));
    group_.gather(buffer_of(input), buffer_of(output), root_).wait();
    return rank_ != root_ || same(output, at::cat(x_));
  }

  bool broadcast() {
    const auto data = own();
    group_.broadcast(buffer_of(data), root_).wait();
    return same(data, x_[root_]);
  }

  bool reduce() {
    const auto data = own();
    group_.reduce(buffer_of(data), Reduction::sum, root_).wait();
    return rank_ == root_ ? close(data, sum_) : same(data, x_[rank_]);
  }

  bool scatter() {
    const auto input = own();
    const auto output = blank(rows(input));
    group_.scatter(buffer_of(input), buffer_of(output), root_).wait();
    return same(output, rows(x_[root_]));
  }

  bool allreduce() { return close(reduced(own(), Reduction::sum), sum_); }

  bool allreduce_reductions() {
    const auto stacked = at::stack(x_);
    return all({close(reduced(own(), Reduction::average), stacked.mean(0)),
                close(reduced(own(), Reduction::product), stacked.prod(0)),
                same(reduced(own(), Reduction::min), stacked.amin(0)),
                same(reduced(own(), Reduction::max), stacked.amax(0))});
  }

  bool allreduce_types() {
    bool right = true;
    const auto marks = at::stack(x_) > 1;  // their sums are exact in every type
    for (const auto type : comm::data_types) {
      const auto scalar_type = comm::scalar_type_of(type);
      const auto data = marks[rank_].to(device_, scalar_type, false, true);
      right = same(reduced(data, Reduction::sum), marks.sum(0).to(scalar_type)) && right;
    }
    return right;
  }

  bool reduce_scatter() {
    const auto input = own();
    const auto output = blank(rows(input));
    group_.reduce_scatter(buffer_of(input), buffer_of(output), Reduction::sum).wait();
    return close(output, rows(sum_));
  }

  bool alltoall() { return same(exchanged(), at::cat(rows_of_all())); }

  bool reduce_slicegather() {
    return same(at::cat(exchanged().chunk(size_), 1), at::cat(rows_of_all(), 1));
  }

  bool sendrecv() { return same(passed_on(own()), x_[previous_]); }

  bool sendrecv_array() {
    if (size_ == 1) return true;  // a rank alone has nobody to send to
    const auto list_of = [&](int rank) {
      const auto& x = x_[rank];
      return std::vector{x, x.t().narrow(0, 0, rank + 1), x > 0, x.argmax(), x.narrow(0, 0, 0)};
    };
    auto sent = comm::send_tensors(list_of(rank_), next_, group_, device_);
    const auto received = comm::recv_tensors(previous_, group_, device_);
    sent.wait();
    const auto expected = list_of(previous_);
    return std::equal(received.begin(), received.end(), expected.begin(), expected.end(), same);
  }

  bool barrier() {
    group_.barrier().wait();
    return true;  // or it would have thrown
  }

  bool identity() { return differentiates(comm::identity, x_[rank_], x_[rank_], sum_); }
  bool allreduce_backward() { return differentiates(comm::all_reduce, sum_, x_[rank_], x_[rank_]); }
  bool concat() { return differentiates(comm::concat, at::cat(x_, 1), at::cat(x_, 1), x_[rank_]); }

  bool split() {
    std::vector<Tensor> blocks(size_);
    for (int rank = 0; rank < size_; ++rank) blocks[rank] = x_[rank].chunk(size_, 1)[rank];
    return differentiates(comm::split, blocks[rank_], blocks[rank_], at::cat(blocks, 1));
  }

  bool large_allreduce() {
    auto expected = at::zeros_like(tile(0));
    for (int rank = 0; rank < size_; ++rank) expected += tile(rank);
    return repeats(reduced(large(), Reduction::sum), expected);
  }

  bool large_broadcast() {
    const auto data = large();
    group_.broadcast(buffer_of(data), root_).wait();
    return repeats(data, tile(root_));
  }

  bool large_sendrecv() { return repeats(passed_on(large()), tile(previous_)); }

  bool large_allgather() {
    const auto input = large();
    const auto output = input.new_zeros({size_, input.numel()});
    group_.all_gather(buffer_of(input), buffer_of(output)).wait();
    bool right = true;
    for (int rank = 0; rank < size_; ++rank) right = right && repeats(output[rank], tile(rank));
    return right;
  }

 private:
  /// No short cut: every rank must make every call, whatever the earlier ones gave.
  static bool all(std::initializer_list<bool> results) { return std::min(results); }

  Tensor on_device(const Tensor& tensor) const { return tensor.clone().to(device_); }
  Tensor own() const { return on_device(x_[rank_]); }
  Tensor blank(const Tensor& like) const { return at::zeros_like(like).to(device_); }
  Tensor rows(const Tensor& matrix) const { return matrix.chunk(size_)[rank_]; }

  std::vector<Tensor> rows_of_all() const {
    std::vector<Tensor> blocks(size_);
    for (int rank = 0; rank < size_; ++rank) blocks[rank] = rows(x_[rank]);
    return blocks;
  }

  Tensor reduced(Tensor data, Reduction reduction) {
    group_.all_reduce(buffer_of(data), reduction).wait();
    return data;
  }

  Tensor exchanged() {
    const auto input = own();
    auto output = blank(input);
    group_.all_to_all(buffer_of(input), buffer_of(output)).wait();
    return output;
  }

  /// Sends to the next rank, and returns what the previous one sent. A rank alone has no peer.
  Tensor passed_on(const Tensor& input) {
    if (size_ == 1) return input;
    auto output = blank(input);
    auto sent = group_.send(buffer_of(input), next_);
    group_.recv(buffer_of(output), previous_).wait();
    sent.wait();
    return output;
  }

  bool differentiates(Tensor (*operation)(const Tensor&, comm::Group&), const Tensor& output,
                      const Tensor& output_gradient, const Tensor& input_gradient) {
    const auto input = own().requires_grad_();
    const auto actual = operation(input, group_);
    actual.backward(on_device(output_gradient));
    return close(actual.detach(), output) && close(input.grad(), input_gradient);
  }

  /// A large buffer repeats this. Its length is a prime, so a wrapped offset shows.
  static Tensor tile(int rank) {
    return at::randint(256, {1'000'003}, at::detail::createCPUGenerator(rank + 1), at::kByte);
  }

  Tensor large() const {
    const auto pattern = tile(rank_).to(device_);
    return pattern.repeat(large_bytes_ / pattern.numel() + 1).narrow(0, 0, large_bytes_);
  }

  static bool repeats(const Tensor& data, const Tensor& pattern) {
    const auto parts = data.split(pattern.numel());
    return std::all_of(parts.begin(), parts.end(), [&](const Tensor& part) {
      return same(part, pattern.narrow(0, 0, part.numel()));
    });
  }

  comm::Group& group_;
  at::Device device_;
  int rank_;
  int size_;
  int root_;
  int next_;
  int previous_;
  std::int64_t large_bytes_;
  std::vector<Tensor> x_;
  Tensor sum_;
};

using Case = std::pair<std::string_view, bool (Cases::*)()>;

std::vector<Case> list_cases(const Settings& settings) {
  std::vector<Case> cases = {
      {"allgather", &Cases::allgather},
      {"gather", &Cases::gather},
      {"broadcast", &Cases::broadcast},
      {"reduce", &Cases::reduce},
      {"scatter", &Cases::scatter},
      {"allreduce", &Cases::allreduce},
      {"allreduce_reductions", &Cases::allreduce_reductions},
      {"allreduce_types", &Cases::allreduce_types},
      {"reduce_scatter", &Cases::reduce_scatter},
      {"alltoall", &Cases::alltoall},
      {"reduce_slicegather", &Cases::reduce_slicegather},
      {"sendrecv", &Cases::sendrecv},
      {"sendrecv_array", &Cases::sendrecv_array},
      {"barrier", &Cases::barrier},
      {"identity", &Cases::identity},
      {"allreduce_backward", &Cases::allreduce_backward},
      {"concat", &Cases::concat},
      {"split", &Cases::split},
  };
  if (settings.large_bytes == 0) return cases;
  cases.insert(cases.end(), {{"large_allreduce", &Cases::large_allreduce},
                             {"large_broadcast", &Cases::large_broadcast},
                             {"large_sendrecv", &Cases::large_sendrecv},
                             {"large_allgather", &Cases::large_allgather}});
  return cases;
}

}  // namespace

void verify(Member& member, const Settings& settings) {
  Cases cases(member, settings.large_bytes);
  Report report(member, settings);
  std::vector<std::string> wrong;
  for (const auto& [name, check] : list_cases(settings)) {
    const auto ranks = member.dissenters(std::invoke(check, cases));
    report.add({{"case", name}, {"ok", ranks.empty()}});
    if (!ranks.empty()) wrong.push_back(troupe::concat(name, " on ", comm::name_ranks(ranks)));
  }
  if (member.rank() == 0 && !wrong.empty()) {
    throw std::runtime_error("wrong results: " + join(wrong, "; "));
  }
}

}  // namespace troupe::bench
