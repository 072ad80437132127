#include "runtime/engine/link.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"

namespace troupe::engine {
namespace {

/// How many lists are received before they are asked for.
constexpr std::size_t receives_ahead = 2;

constexpr auto undefined_type = static_cast<std::int8_t>(at::ScalarType::Undefined);

comm::Buffer bytes_of(const at::Tensor& tensor) {
  return {tensor.data_ptr(), tensor.nbytes(), comm::DataType::uint8};
}

}  // namespace

Link::Link(const Groups& groups, const GroupPlan& plan, device::Device& device)
    : groups_(groups),
      plan_(plan),
      group_(groups.group_for(plan)),
      device_(device),
      peer_(1 - group_.rank()),
      incoming_id_(at::empty({}, at::dtype(at::kLong).device(data::torch_device(device)))),
      staged_id_(data::staging_tensor(device, {}, at::kLong)) {}

const at::Tensor& Link::id_of(const NamedTensors& tensors) {
  ShapeTable::Shapes shapes;
  for (const auto& [name, tensor] : tensors) {
    TensorShape& shape = shapes.emplace_back(TensorShape{name, undefined_type});
    if (!tensor.defined()) continue;
    shape = {name, static_cast<std::int8_t>(tensor.scalar_type()), tensor.sizes().vec(),
             tensor.requires_grad()};
  }
  const auto known = std::ranges::find(ids_, shapes, &KnownShapes::shapes);
  if (known != ids_.end()) return known->id;

  if (std::ssize(ids_) == ShapeTable::ids_remembered) ids_.clear();
  const ShapeUse use = plan_.use == GroupUse::targets ? ShapeUse::targets
                       : group_.rank() == 0           ? ShapeUse::outputs
                                                      : ShapeUse::gradients;
  groups_.connection().define_shapes(use, {plan_.stages[peer_], plan_.index, next_id_, shapes});
  ids_.push_back({std::move(shapes), at::scalar_tensor(next_id_++, incoming_id_.options())});
  return ids_.back().id;
}

void Link::send(const NamedTensors& tensors) {
  Transfer& transfer = sending_.emplace_back(Transfer{.id = id_of(tensors)});
  transfer.works.push_back(group_.send(bytes_of(transfer.id), peer_));
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;
    const at::Tensor& dense = transfer.content.tensors[name] =
        tensor.detach().to(incoming_id_.device()).resolve_conj().resolve_neg().contiguous();
    transfer.works.push_back(group_.send(bytes_of(dense), peer_));
  }
}

void Link::post_id_receive() {
  if (id_receive_ || expected_ == 0 || receiving_.size() >= receives_ahead) return;
  --expected_;
  id_receive_ = group_.recv(bytes_of(incoming_id_), peer_);
}

bool Link::post_tensor_receives(comm::Clock::time_point deadline) {
  device_.download(staged_id_.data_ptr(), incoming_id_.data_ptr(), incoming_id_.nbytes());
  groups_.synchronize();
  const Connection& connection = groups_.connection();
  const auto shapes = connection.shapes->await(plan_.index, staged_id_.item<std::int64_t>(),
                                               deadline, connection.stop);
  if (!shapes) return false;

  Transfer& transfer = receiving_.emplace_back();
  for (const TensorShape& shape : *shapes) {
    at::Tensor& tensor = transfer.content.tensors[shape.name];
    if (shape.type == undefined_type) continue;
    tensor = at::empty(shape.sizes, incoming_id_.options().dtype(at::ScalarType{shape.type}));
    if (shape.requires_gradient) transfer.content.wanting_gradients.insert(shape.name);
    transfer.works.push_back(group_.recv(bytes_of(tensor), peer_));
  }
  id_receive_.reset();
  return true;
}

void Link::advance() {
  while (!sending_.empty() && std::ranges::all_of(sending_.front().works, &comm::Work::poll)) {
    sending_.pop_front();
  }
  // On a GPU a receive waits until it is needed: reading its id stalls the host, and its kernel
  // would hold up any call that waits for the whole device, such as a kernel's first launch.
  if (device_.kind() != device::Kind::cpu) return;
  post_id_receive();
  while (id_receive_ && id_receive_->poll() && post_tensor_receives({})) post_id_receive();
}

Delivery Link::receive() {
  if (receiving_.empty()) {
    post_id_receive();
    ensure(id_receive_.has_value(), "only what was expected is received");
    id_receive_->order_before_compute();
    if (!post_tensor_receives(groups_.deadline())) {
      throw PeerError(concat("stage ", plan_.stages[peer_], " never told the shapes that it sent"));
    }
  }
  order_before_compute(receiving_.front().works);
  Delivery delivery = std::move(receiving_.front().content);
  receiving_.pop_front();
  if (device_.kind() == device::Kind::cpu) post_id_receive();
  return delivery;
}

void Link::flush() {
  for (Transfer& transfer : sending_) order_before_compute(transfer.works);
  sending_.clear();
}

}  // namespace troupe::engine
