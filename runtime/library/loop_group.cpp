#include "runtime/library/loop_group.hpp"

#include <stdexcept>

#include <ATen/ops/empty.h>

#include "runtime/comm/tensors/buffer.hpp"

namespace troupe::library {

void LoopGroup::open(const training::Groups& groups) {
  groups_ = &groups;
  rank_ = groups.job().rank();
  size_ = groups.job().size();
  interruption_ = nullptr;
}

bool LoopGroup::all_reduce(const at::Tensor& tensor, Reduce how) {
  constexpr std::array reductions = {comm::Reduction::sum, comm::Reduction::average,
                                     comm::Reduction::product, comm::Reduction::min,
                                     comm::Reduction::max};
  return update(tensor, Callers::all, [&](comm::Group& group, const at::Tensor& copy) {
    return group.all_reduce(comm::buffer_of(copy), reductions.at(static_cast<std::size_t>(how)));
  });
}

bool LoopGroup::broadcast(const at::Tensor& tensor, int root) {
  return update(tensor, Callers::all, [root](comm::Group& group, const at::Tensor& copy) {
    return group.broadcast(comm::bytes_of(copy), root);
  });
}

bool LoopGroup::all_gather(const at::Tensor& own, at::Tensor& all) {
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

bool LoopGroup::send(const at::Tensor& tensor, int peer) {
  const at::Tensor copy = copy_of(tensor);
  return run(Callers::two,
             [&](comm::Group& group) { return group.send(comm::bytes_of(copy), peer); });
}

bool LoopGroup::receive(const at::Tensor& tensor, int peer) {
  return update(tensor, Callers::two, [peer](comm::Group& group, const at::Tensor& copy) {
    return group.recv(comm::bytes_of(copy), peer);
  });
}

bool LoopGroup::barrier() {
  return run(Callers::all, [](comm::Group& group) { return group.barrier(); });
}

at::Tensor LoopGroup::copy_of(const at::Tensor& tensor) const {
  if (!tensor.defined()) throw std::invalid_argument("the workers' group got an undefined tensor");
  return at::empty(tensor.sizes(), at::device(device_).dtype(tensor.scalar_type()))
      .copy_(tensor.detach());
}

bool LoopGroup::run(Callers callers, const std::function<comm::Work(comm::Group&)>& start) {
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

bool LoopGroup::attempt(const std::function<void()>& work) {
  if (interruption_) return false;
  try {
    work();
  } catch (const PeerError&) {
    interruption_ = std::current_exception();
  }
  return !interruption_;
}

bool LoopGroup::update(const at::Tensor& tensor, Callers callers,
                       const std::function<comm::Work(comm::Group&, const at::Tensor&)>& start) {
  const at::Tensor copy = copy_of(tensor);
  if (!run(callers, [&](comm::Group& group) { return start(group, copy); })) return false;
  tensor.detach().copy_(copy);
  return true;
}

}  // namespace troupe::library
