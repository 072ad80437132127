#pragma once

#include <exception>
#include <functional>
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <troupe/loop.hpp>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/groups.hpp"

namespace troupe::library {

/// The job's own group, as a loop uses it within a step. An operation that fails leaves garbage in
/// its buffers, so each works on a copy.
class LoopGroup final : public Group {
 public:
  explicit LoopGroup(at::Device device) : device_(device) {}

  /// `groups` must last until `close`.
  void open(const training::Groups& groups) {
    groups_ = &groups;
    rank_ = groups.job().rank();
    size_ = groups.job().size();
    interruption_ = nullptr;
  }

  void close() { groups_ = nullptr; }
  /// The error that has interrupted the step, if one has.
  const std::exception_ptr& interruption() const { return interruption_; }

  /// Calls `work` unless the step has been interrupted. False if it has been by then.
  bool attempt(const std::function<void()>& work) {
    if (interruption_) return false;
    try {
      work();
    } catch (const PeerError&) {
      interruption_ = std::current_exception();
    }
    return !interruption_;
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool all_reduce(const at::Tensor& tensor, Reduce how) override {
    constexpr std::array reductions = {comm::Reduction::sum, comm::Reduction::average,
                                       comm::Reduction::product, comm::Reduction::min,
                                       comm::Reduction::max};
    return update(tensor, Callers::all, [&](comm::Group& group, const at::Tensor& copy) {
      return group.all_reduce(comm::buffer_of(copy), reductions.at(static_cast<std::size_t>(how)));
    });
  }

  bool broadcast(const at::Tensor& tensor, int root) override {
    return update(tensor, Callers::all, [root](comm::Group& group, const at::Tensor& copy) {
      return group.broadcast(comm::bytes_of(copy), root);
    });
  }

  bool all_gather(const at::Tensor& own, at::Tensor& all) override {
    const at::Tensor copy = copy_of(own);
    std::vector<std::int64_t> shape = own.sizes().vec();
    shape.insert(shape.begin(), size_);
    const at::Tensor stacked = at::empty(shape, copy.options());
    const bool is_done = run(Callers::all, [&](comm::Group& group) {
      return group.all_gather(comm::bytes_of(copy), comm::bytes_of(stacked));
    });
    if (is_done) all = stacked.to(own.device());
    return is_done;
  }

  bool send(const at::Tensor& tensor, int peer) override {
    const at::Tensor copy = copy_of(tensor);
    return run(Callers::two,
               [&](comm::Group& group) { return group.send(comm::bytes_of(copy), peer); });
  }

  bool receive(const at::Tensor& tensor, int peer) override {
    return update(tensor, Callers::two, [peer](comm::Group& group, const at::Tensor& copy) {
      return group.recv(comm::bytes_of(copy), peer);
    });
  }

  bool barrier() override {
    return run(Callers::all, [](comm::Group& group) { return group.barrier(); });
  }

 private:
  enum class Callers { two, all };

  at::Tensor copy_of(const at::Tensor& tensor) const {
    if (!tensor.defined())
      throw std::invalid_argument("the workers' group got an undefined tensor");
    return at::empty(tensor.sizes(), at::device(device_).dtype(tensor.scalar_type()))
        .copy_(tensor.detach());
  }

  bool run(Callers callers, const std::function<comm::Work(comm::Group&)>& start) {
    if (!groups_) {
      throw std::logic_error(
          "workers can talk only between next_step() and reduce_gradients(), and not with "
          "train.micro_batch");
    }
    return attempt([&] {
      start(groups_->job()).wait();
      callers == Callers::all ? groups_->confirm(groups_->job()) : groups_->synchronize();
    });
  }

  /// Runs an operation on a copy of `tensor`, and writes the result back.
  bool update(const at::Tensor& tensor, Callers callers,
              const std::function<comm::Work(comm::Group&, const at::Tensor&)>& start) {
    const at::Tensor copy = copy_of(tensor);
    if (!run(callers, [&](comm::Group& group) { return start(group, copy); })) return false;
    tensor.detach().copy_(copy);
    return true;
  }

  at::Device device_;
  const training::Groups* groups_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  std::exception_ptr interruption_;
};

}  // namespace troupe::library
