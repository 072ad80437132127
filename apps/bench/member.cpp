#include "apps/bench/member.hpp"

#include <iostream>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "messages/text.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/device/open.hpp"

namespace troupe::bench {
namespace {

std::unique_ptr<device::Device> open_device(Transport transport, int gpu) {
  switch (transport) {
    case Transport::shm:
      return device::open_cpu(comm::CpuTransport::shm);
    case Transport::gloo:
      return device::open_cpu(comm::CpuTransport::gloo);
    case Transport::nccl:
      return device::open_gpu(gpu);
    case Transport::automatic:
      break;
  }
  return device::open_cpu(comm::CpuTransport::automatic);
}

}  // namespace

Member::Member(const Settings& settings, const Placement& placement)
    : options_{.rank = placement.rank,
               .hosts = placement.hosts,
               .rendezvous = placement.rendezvous,
               .address = placement.address,
               .timeout = settings.timeout,
               .progress = settings.progress},
      device_(open_device(settings.transport, placement.gpu)) {
  at::set_num_threads(1);  // idle OpenMP threads spin, and would take the ranks' cores
  if (rank() == 0) {
    options_.notice = [](const std::string& notice) { std::cerr << notice << '\n'; };
  }
  group_ = connect();
}

std::unique_ptr<comm::Group> Member::connect() {
  const auto key = concat("bench/group/", groups_++);
  if (rank() == 0) options_.rendezvous->set(key, device_->backend().create_id());
  options_.id = options_.rendezvous->get(key, comm::Clock::now() + options_.timeout, {});
  return device_->backend().connect(options_);
}

std::shared_ptr<std::byte> Member::allocate(std::size_t bytes) const {
  const auto tensor = std::make_shared<at::Tensor>(
      at::zeros({static_cast<std::int64_t>(bytes)},
                at::device(data::torch_device(*device_)).dtype(at::kByte)));
  return {tensor, static_cast<std::byte*>(tensor->data_ptr())};
}

double Member::greatest(double value) const {
  const auto tensor =
      at::full({1}, value, at::device(data::torch_device(*device_)).dtype(at::kDouble));
  group_->all_reduce(comm::buffer_of(tensor), comm::Reduction::max).wait();
  return tensor.item<double>();
}

std::vector<int> Member::dissenters(bool agrees) {
  const auto answers = comm::exchange(options_, concat("poll/", polls_++), agrees ? "yes" : "no",
                                      comm::Clock::now() + options_.timeout);
  std::vector<int> ranks;
  for (int rank = 0; rank < size(); ++rank) {
    if (answers[rank] != "yes") ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace troupe::bench
