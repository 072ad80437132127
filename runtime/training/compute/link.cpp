#include "runtime/training/compute/link.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/plan/groups.hpp"

namespace troupe::training {
namespace {

/// How many lists are received before they are asked for.
constexpr std::size_t receives_ahead = 2;

constexpr auto undefined_type = static_cast<std::int8_t>(at::ScalarType::Undefined);

comm::Buffer bytes_of(const at::Tensor& tensor) {
  return {tensor.data_ptr(), tensor.nbytes(), comm::DataType::uint8};
}

comm::Buffer bytes_of(std::int64_t& id) { return {&id, sizeof id, comm::DataType::uint8}; }

worker::ShapeTable::Shapes shapes_of(const NamedTensors& tensors) {
  worker::ShapeTable::Shapes shapes;
  for (const auto& [name, tensor] : tensors) {
    TensorShape& shape = shapes.emplace_back(TensorShape{name, undefined_type});
    if (!tensor.defined()) continue;
    shape = {name, static_cast<std::int8_t>(tensor.scalar_type()), tensor.sizes().vec(),
             tensor.requires_grad()};
  }
  return shapes;
}

worker::ShapeUse use_of(const GroupPlan& plan, const comm::Group& group) {
  if (plan.use == GroupUse::targets) return worker::ShapeUse::targets;
  return group.rank() == 0 ? worker::ShapeUse::outputs : worker::ShapeUse::gradients;
}

}  // namespace

std::int64_t ShapeIds::define(const NamedTensors& tensors) {
  next_.tensors = shapes_of(tensors);
  connection_.define_shapes(use_, next_);
  return next_.id++;
}

std::int64_t ShapeIds::id_of(const NamedTensors& tensors) {
  const auto known = std::ranges::find(known_, shapes_of(tensors), &ShapeDefinition::tensors);
  if (known != known_.end()) return known->id;
  if (std::ssize(known_) == worker::ShapeTable::ids_remembered) known_.clear();
  return known_.emplace_back(ShapeDefinition{.id = define(tensors), .tensors = next_.tensors}).id;
}

Delivery allocate(const worker::ShapeTable::Shapes& shapes, at::Device device) {
  Delivery delivery;
  for (const TensorShape& shape : shapes) {
    at::Tensor& tensor = delivery.tensors[shape.name];
    if (shape.type == undefined_type) continue;
    tensor = at::empty(shape.sizes, at::device(device).dtype(at::ScalarType{shape.type}));
    if (shape.requires_gradient) delivery.wanting_gradients.insert(shape.name);
  }
  return delivery;
}

Link::Link(const Groups& groups, const GroupPlan& plan)
    : groups_(groups),
      plan_(plan),
      group_(groups.group_for(plan)),
      device_(data::torch_device(groups.device())),
      sends_ids_(!data::takes_gpu_paths(device_)),
      peer_(1 - group_.rank()),
      ids_(groups.connection(), use_of(plan, group_), plan::ranks_in(plan, groups.plan())[peer_],
           plan.index) {}

void Link::send(const NamedTensors& tensors) {
  Transfer& transfer = sending_.emplace_back();
  if (sends_ids_) {
    transfer.id = ids_.id_of(tensors);
    transfer.works.push_back(group_.send(bytes_of(transfer.id), peer_));
  }
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;
    const at::Tensor& dense = transfer.content.tensors[name] =
        tensor.detach().to(device_).resolve_conj().resolve_neg().contiguous();
    transfer.works.push_back(group_.send(bytes_of(dense), peer_));
  }
  // Last, so that no receive is on a GPU unless its send is under way. It would hold up any call
  // that waits for the whole device, such as a kernel's first launch.
  if (!sends_ids_) ids_.define(tensors);
}

void Link::post_id_receive() {
  if (id_receive_ || expected_ == 0 || receiving_.size() >= receives_ahead) return;
  --expected_;
  id_receive_ = sends_ids_ ? group_.recv(bytes_of(incoming_id_), peer_) : comm::Work();
}

bool Link::post_tensor_receives(comm::Clock::time_point deadline) {
  const worker::Connection& connection = groups_.connection();
  const auto shapes =
      connection.shapes->await(plan_.index, incoming_id_, deadline, connection.stop);
  if (!shapes) return false;

  Transfer& transfer = receiving_.emplace_back();
  transfer.content = allocate(*shapes, device_);
  for (const auto& [name, tensor] : transfer.content.tensors) {
    if (!tensor.defined()) continue;
    // An aborted receive writes nothing, and a kernel that takes garbage for indices ends the GPU's
    // context.
    if (device_.is_cuda() && !tensor.is_floating_point()) tensor.zero_();

    transfer.works.push_back(group_.recv(bytes_of(tensor), peer_));
  }
  id_receive_.reset();
  if (!sends_ids_) ++incoming_id_;
  return true;
}

void Link::advance() {
  while (!sending_.empty() && std::ranges::all_of(sending_.front().works, &comm::Work::poll)) {
    sending_.pop_front();
  }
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
  post_id_receive();
  return delivery;
}

void Link::flush() {
  for (Transfer& transfer : sending_) order_before_compute(transfer.works);
  sending_.clear();
}

}  // namespace troupe::training
