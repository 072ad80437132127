#include "runtime/training/trainers/relay.hpp"

#include <array>
#include <atomic>
#include <span>

#include "messages/text.hpp"
#include "runtime/net/local_socket.hpp"

namespace troupe::training {
namespace {

constexpr const char* relay_service = "relay";

std::string key_of(int rank) { return concat("relay/", rank); }

std::string generation_of(const TableContext& context) {
  return concat(context.order.tables.session, '/', context.order.generation);
}

std::span<std::byte> bytes_in(const at::Tensor& on_host) {
  return {static_cast<std::byte*>(on_host.data_ptr()), on_host.nbytes()};
}

ShapeIds ids_for(const TableContext& context, int peer, worker::ShapeUse use) {
  static std::atomic<std::uint32_t> links = 0;
  return {context.groups.connection(), use, peer,
          (context.plan.rank + std::int64_t{1}) << 32 | links++};
}

/// What comes before a call's losses and tensors.
struct Head {
  Step step;
  double loss;
  std::int64_t count;
  double gradient_norm;
  std::size_t losses;
  std::array<std::array<std::int64_t, 2>, 2>
      shapes;  ///< the link and the id, of inputs and of targets
};

}  // namespace

int rank_for(const Split& split, int stage, Step step) {
  return split.first_rank_of(stage) + static_cast<int>((step - 1) % split.workers[stage]);
}

Relay::Relay(const TableContext& context, net::Channel channel, int peer)
    : context_(context),
      channel_(std::move(channel)),
      inputs_(ids_for(
          context, peer,
          peer > context.plan.rank ? worker::ShapeUse::outputs : worker::ShapeUse::gradients)),
      targets_(ids_for(context, peer, worker::ShapeUse::targets)) {}

Relay Relay::accept(const TableContext& context, net::Link link) {
  net::Channel channel(std::move(link), std::chrono::years(1));
  channel.cancel_when([stop = context.stop] { return stop.stop_requested(); });
  net::offer_local_socket(channel);
  const net::Channel::Words caller = channel.receive();
  if (caller.size() != 2 || caller[0] != generation_of(context))
    throw PeerError("the caller is of another generation");
  return {context, std::move(channel), std::stoi(caller[1])};
}

void Relay::send(const Call& call) {
  const auto& [inputs, targets] = call.feed;
  const Head head{call.step,
                  call.vote.loss,
                  call.vote.count,
                  call.vote.gradient_norm,
                  call.losses.size(),
                  {{{inputs_.link(), inputs_.id_of(inputs.tensors)},
                    {targets_.link(), targets_.id_of(targets)}}}};
  channel_.write(std::as_bytes(std::span(&head, 1)));
  channel_.write(std::as_bytes(std::span(call.losses)));
  for (const NamedTensors* tensors : {&inputs.tensors, &targets}) {
    for (const auto& [name, tensor] : *tensors) {
      if (tensor.defined()) channel_.write(bytes_in(tensor.detach().cpu().contiguous()));
    }
  }
}

Call Relay::receive() {
  Head head{};
  channel_.read(std::as_writable_bytes(std::span(&head, 1)));
  Losses losses(head.losses);
  channel_.read(std::as_writable_bytes(std::span(losses)));
  const auto read = [this](const std::array<std::int64_t, 2>& name) {
    const Groups& groups = context_.groups;
    const auto shapes =
        groups.connection().shapes->await(name[0], name[1], groups.deadline(), context_.stop);
    if (!shapes) throw PeerError("its stage never told the shapes that it sent");
    Delivery delivery = allocate(*shapes, at::kCPU);
    for (auto& [key, tensor] : delivery.tensors) {
      if (!tensor.defined()) continue;
      channel_.read(bytes_in(tensor));
      tensor = tensor.to(context_.device);
    }
    return delivery;
  };
  return {head.step,
          {.loss = head.loss, .count = head.count, .gradient_norm = head.gradient_norm},
          {read(head.shapes[0]), read(head.shapes[1]).tensors},
          std::move(losses)};
}

void RelayListener::open(const TableContext& context, Answer answer) {
  gateway_.serve(relay_service, [receiver = receiver_](net::Link link) {
    const std::scoped_lock lock(receiver->mutex);
    if (receiver->answer) receiver->answer(std::move(link));
  });
  const os::Endpoint endpoint = gateway_.endpoint_at(context.groups.address());
  const std::scoped_lock lock(receiver_->mutex);
  receiver_->answer = std::move(answer);
  context.groups.connection().rendezvous->set(key_of(context.plan.rank), endpoint.to_string());
}

void RelayListener::close() {
  const std::scoped_lock lock(receiver_->mutex);
  receiver_->answer = nullptr;
}

Call NextStage::call(const Call& call) {
  const WorkerPlan& plan = context_.plan;
  const int rank = rank_for(plan.split, plan.split.stage_of(plan.rank) + 1, call.step);
  try {
    if (!relays_.contains(rank)) {
      const std::string endpoint = context_.groups.connection().rendezvous->get(
          key_of(rank), context_.groups.deadline(), context_.stop);
      net::Channel channel =
          tables::await_service(gateway_, endpoint, relay_service,
                                net::Seconds(context_.job.cluster.timeout), context_.stop);
      channel.send({generation_of(context_), std::to_string(plan.rank)});
      relays_.try_emplace(rank, context_, std::move(channel), rank);
    }
    relays_.at(rank).send(call);
    return relays_.at(rank).receive();
  } catch (const PeerError& error) {
    throw PeerError(concat("worker ", rank, ": ", error.what()));
  }
}

}  // namespace troupe::training
