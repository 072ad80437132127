#pragma once

#include <exception>
#include <functional>

#include <troupe/loop.hpp>

#include "runtime/training/groups.hpp"

namespace troupe::library {

/// The job's own group, as a loop uses it within a step. An operation that fails leaves garbage in
/// its buffers, so each works on a copy.
class LoopGroup final : public Group {
 public:
  explicit LoopGroup(at::Device device) : device_(device) {}

  /// `groups` must last until `close`.
  void open(const training::Groups& groups);
  void close() { groups_ = nullptr; }
  /// The error that has interrupted the step, if one has.
  const std::exception_ptr& interruption() const { return interruption_; }

  /// Calls `work` unless the step has been interrupted. False if it has been by then.
  bool attempt(const std::function<void()>& work);

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool all_reduce(const at::Tensor& tensor, Reduce how) override;
  bool broadcast(const at::Tensor& tensor, int root) override;
  bool all_gather(const at::Tensor& own, at::Tensor& all) override;
  bool send(const at::Tensor& tensor, int peer) override;
  bool receive(const at::Tensor& tensor, int peer) override;
  bool barrier() override;

 private:
  enum class Callers { two, all };

  at::Tensor copy_of(const at::Tensor& tensor) const;
  bool run(Callers callers, const std::function<comm::Work(comm::Group&)>& start);
  /// Runs an operation on a copy of `tensor`, and writes the result back.
  bool update(const at::Tensor& tensor, Callers callers,
              const std::function<comm::Work(comm::Group&, const at::Tensor&)>& start);

  at::Device device_;
  const training::Groups* groups_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  std::exception_ptr interruption_;
};

}  // namespace troupe::library
