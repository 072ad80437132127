// The backend `troupe` of torch.distributed.

#include <algorithm>
#include <functional>
#include <map>
#include <memory>

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/library.h>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/device/open.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/os/host.hpp"

namespace troupe::apps {
namespace {

using TensorList = std::vector<at::Tensor>;
using WorkHandle = c10::intrusive_ptr<c10d::Work>;

class StoreRendezvous : public comm::Rendezvous {
 public:
  explicit StoreRendezvous(c10::intrusive_ptr<c10d::Store> store) : store_(std::move(store)) {}

  void set(const std::string& key, const std::string& value) override { store_->set(key, value); }
  // The store's own wait cannot be stopped, and holds up its other callers.
  std::string get(const std::string& key, comm::Clock::time_point deadline,
                  const std::stop_token& stop) override {
    while (!store_->check({key})) {
      if (stop.stop_requested() || comm::Clock::now() > deadline)
        throw comm::Error(comm::Error::Kind::timed_out, "a rank never joined the group");
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return store_->get_to_str(key);
  }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
};

/// A send or a receive, which goes on beside whatever is called next.
class Transfer : public c10d::Work {
 public:
  Transfer(comm::Work work, at::Tensor tensor, int peer)
      : work_(std::move(work)), tensor_(std::move(tensor)), peer_(peer) {}
  bool isCompleted() override { return work_.poll(); }
  int sourceRank() const override { return peer_; }
  bool wait(std::chrono::milliseconds /*timeout*/) override {
    work_.order_before_compute();
    return true;
  }

 private:
  comm::Work work_;
  at::Tensor tensor_;
  int peer_;
};

comm::Reduction reduction_of(const c10d::ReduceOp& operation) {
  using Op = c10d::ReduceOp;
  static const std::map<Op::RedOpType, comm::Reduction> known = {
      {Op::SUM, comm::Reduction::sum},
      {Op::AVG, comm::Reduction::average},
      {Op::PRODUCT, comm::Reduction::product},
      {Op::MIN, comm::Reduction::min},
      {Op::MAX, comm::Reduction::max}};
  TORCH_CHECK(known.contains(operation.op_),
              "the backend troupe reduces by SUM, AVG, PRODUCT, MIN or MAX");
  return known.at(operation.op_);
}

/// A collective has ended, or on a GPU has been ordered before compute, when its call returns.
class Backend : public c10d::Backend {
 public:
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size,
          std::chrono::milliseconds timeout)
      : c10d::Backend(rank, size),
        rendezvous_(std::make_shared<StoreRendezvous>(std::move(store))),
        timeout_(timeout) {
    group_for(at::kCPU);
  }

  const std::string getBackendName() const override {
    return "troupe";
  }  // NOLINT(readability-const-return-type)

  WorkHandle allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) override {
    return run(tensors.at(0), [&](comm::Group& group, const at::Tensor& data) {
      return group.all_reduce(comm::buffer_of(data), reduction_of(options.reduceOp));
    });
  }
  WorkHandle allreduce_coalesced(TensorList& tensors,
                                 const c10d::AllreduceCoalescedOptions& options) override {
    for (const at::Tensor& tensor : tensors) {
      TensorList one = {tensor};
      allreduce(one, options);
    }
    return finished(tensors);
  }
  WorkHandle reduce(TensorList& tensors, const c10d::ReduceOptions& options) override {
    return run(tensors.at(0), [&](comm::Group& group, const at::Tensor& data) {
      return group.reduce(comm::buffer_of(data), reduction_of(options.reduceOp),
                          static_cast<int>(options.rootRank));
    });
  }
  WorkHandle broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) override {
    return run(tensors.at(0), [&](comm::Group& group, const at::Tensor& data) {
      return group.broadcast(comm::bytes_of(data), static_cast<int>(options.rootRank));
    });
  }
  WorkHandle _allgather_base(at::Tensor& output, at::Tensor& input,
                             const c10d::AllgatherOptions& /*options*/) override {
    const at::Tensor own = input.contiguous();
    return run(output, [&](comm::Group& group, const at::Tensor& all) {
      return group.all_gather(comm::bytes_of(own), comm::bytes_of(all));
    });
  }
  WorkHandle allgather(std::vector<TensorList>& outputs, TensorList& inputs,
                       const c10d::AllgatherOptions& options) override {
    at::Tensor all = room_for_all(inputs.at(0));
    _allgather_base(all, inputs[0], options);
    return deal_out(all, outputs.at(0));
  }
  WorkHandle gather(std::vector<TensorList>& outputs, TensorList& inputs,
                    const c10d::GatherOptions& options) override {
    const at::Tensor own = inputs.at(0).contiguous();
    const bool is_root = options.rootRank == rank_;
    const at::Tensor all = is_root ? room_for_all(own) : at::empty({0}, own.options());
    group_for(own.device())
        .gather(comm::bytes_of(own), comm::bytes_of(all), static_cast<int>(options.rootRank))
        .order_before_compute();
    return deal_out(all, is_root ? outputs.at(0) : TensorList());
  }
  WorkHandle scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                     const c10d::ScatterOptions& options) override {
    const at::Tensor all = options.rootRank == rank_ ? at::stack(inputs.at(0)).contiguous()
                                                     : at::empty({0}, outputs.at(0).options());
    return run(outputs.at(0), [&](comm::Group& group, const at::Tensor& own) {
      return group.scatter(comm::bytes_of(all), comm::bytes_of(own),
                           static_cast<int>(options.rootRank));
    });
  }
  WorkHandle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                  const c10d::ReduceScatterOptions& options) override {
    const at::Tensor all = input.contiguous();
    return run(output, [&](comm::Group& group, const at::Tensor& own) {
      return group.reduce_scatter(comm::buffer_of(all), comm::buffer_of(own),
                                  reduction_of(options.reduceOp));
    });
  }
  WorkHandle reduce_scatter(TensorList& outputs, std::vector<TensorList>& inputs,
                            const c10d::ReduceScatterOptions& options) override {
    at::Tensor all = at::stack(inputs.at(0));
    return _reduce_scatter_base(outputs.at(0), all, options);
  }
  WorkHandle alltoall_base(at::Tensor& output, at::Tensor& input,
                           std::vector<std::int64_t>& output_sizes,
                           std::vector<std::int64_t>& input_sizes,
                           const c10d::AllToAllOptions& options) override {
    const auto cut = [this](const at::Tensor& tensor, const std::vector<std::int64_t>& sizes) {
      return sizes.empty() ? tensor.tensor_split(size_) : tensor.split_with_sizes(sizes);
    };
    TensorList outputs = cut(output, output_sizes);
    TensorList inputs = cut(input, input_sizes);
    alltoall(outputs, inputs, options);
    return finished({output});
  }
  WorkHandle alltoall(TensorList& outputs, TensorList& inputs,
                      const c10d::AllToAllOptions& /*options*/) override {
    std::vector<WorkHandle> transfers;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      TensorList sent = {inputs.at(peer)};
      TensorList received = {outputs.at(peer)};
      transfers.insert(transfers.end(), {send(sent, peer, 0), recv(received, peer, 0)});
    }
    outputs.at(rank_).detach().copy_(inputs.at(rank_).detach());
    for (const WorkHandle& transfer : transfers) transfer->wait();
    return finished(outputs);
  }
  WorkHandle send(TensorList& tensors, int peer, int /*tag*/) override {
    const at::Tensor data = tensors.at(0).contiguous();
    return c10::make_intrusive<Transfer>(group_for(data.device()).send(comm::bytes_of(data), peer),
                                         data, peer);
  }
  WorkHandle recv(TensorList& tensors, int peer, int /*tag*/) override {
    const at::Tensor& data = tensors.at(0);
    return c10::make_intrusive<Transfer>(group_for(data.device()).recv(comm::bytes_of(data), peer),
                                         data, peer);
  }
  WorkHandle barrier(const c10d::BarrierOptions& /*options*/) override {
    for (auto& entry : connected_) entry.second.group->barrier().wait();
    return finished({});
  }

 private:
  struct Connected {
    std::unique_ptr<device::Device> device;
    std::unique_ptr<comm::Group> group;
  };

  /// All ranks come to a kind of device with the same call.
  comm::Group& group_for(at::Device place) {
    if (const auto found = connected_.find(place.type()); found != connected_.end())
      return *found->second.group;
    // Opening a GPU changes this thread's stream.
    if (place.is_cuda()) at::accelerator::synchronizeDevice(place.index());
    Connected own{place.is_cuda() ? device::open_gpu(place.index())
                                  : device::open_cpu(comm::CpuTransport::automatic)};
    const std::string kind = c10::DeviceTypeName(place.type());
    const auto told = [&](const auto&... key) {
      return rendezvous_->get(concat(kind, key...), comm::Clock::now() + timeout_, {});
    };
    if (rank_ == 0) rendezvous_->set(kind + "/id", own.device->backend().create_id());
    rendezvous_->set(concat(kind, "/host/", rank_), concat(os::machine_id()));
    comm::GroupOptions options{.id = told("/id"),
                               .rank = rank_,
                               .rendezvous = rendezvous_,
                               .timeout = timeout_,
                               .progress = comm::Progress::background};
    for (int rank = 0; rank < size_; ++rank) options.hosts.push_back(told("/host/", rank));
    const auto neighbours = std::ranges::count(options.hosts, options.hosts[rank_]);
    if (neighbours < size_) options.address = own_address();
    if (place.is_cpu() && neighbours >= os::usable_cores())
      options.progress = comm::Progress::caller;
    own.group = own.device->backend().connect(options);
    return *connected_.emplace(place.type(), std::move(own)).first->second.group;
  }

  static std::string own_address() {
    if (const char* name = std::getenv("GLOO_SOCKET_IFNAME")) return os::address_of_interface(name);
    const char* master = std::getenv("MASTER_ADDR");
    const auto address = os::address_towards(master ? master : os::host_name());
    TORCH_CHECK(
        address && !os::is_loopback(*address),
        "the backend troupe finds no address that other hosts can reach; set GLOO_SOCKET_IFNAME");
    return *address;
  }

  WorkHandle run(const at::Tensor& tensor,
                 const std::function<comm::Work(comm::Group&, const at::Tensor&)>& start) {
    const at::Tensor data = tensor.detach().contiguous();
    start(group_for(tensor.device()), data).order_before_compute();
    if (!tensor.is_contiguous()) tensor.detach().copy_(data);
    return finished({tensor});
  }

  at::Tensor room_for_all(const at::Tensor& own) const {
    return at::empty({size_, own.numel()}, own.options());
  }

  static WorkHandle deal_out(const at::Tensor& all, const TensorList& outputs) {
    for (std::int64_t rank = 0; rank < std::ssize(outputs); ++rank)
      outputs[rank].detach().copy_(all[rank].view_as(outputs[rank]));
    return finished(outputs);
  }

  static WorkHandle finished(const TensorList& tensors) {
    const auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(tensors);
    return c10d::Work::create_from_future(future);
  }

  std::shared_ptr<StoreRendezvous> rendezvous_;
  std::chrono::milliseconds timeout_;
  std::map<at::DeviceType, Connected> connected_;
};

/// Gives the backend to the process group that is registered under that name.
void attach_backend(const std::string& name, std::int64_t timeout_ms) {
  constexpr auto custom = c10d::ProcessGroup::BackendType::CUSTOM;
  const auto group = c10d::resolve_process_group(name);
  const auto backend = c10::make_intrusive<Backend>(
      group->getStore(), group->getRank(), group->getSize(), std::chrono::milliseconds(timeout_ms));
  for (const at::DeviceType type : {at::kCPU, at::kCUDA}) group->setBackend(type, custom, backend);
  group->setDefaultBackend(custom);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(troupe, library) { library.def("attach_backend", attach_backend); }

}  // namespace troupe::apps
