#include "runtime/training/trainers/relay.hpp"

#include <ATen/ops/empty.h>

#include "messages/text.hpp"
#include "runtime/net/local_socket.hpp"

namespace troupe::training {
namespace {

constexpr const char* relay_service = "relay";

std::string key_of(int rank) { return concat("relay/", rank); }

net::Channel::Words greeting_of(const TableContext& context) {
  return {concat(context.order.tables.session, '/', context.order.generation)};
}

std::span<std::byte> bytes_in(const at::Tensor& on_host) {
  return {static_cast<std::byte*>(on_host.data_ptr()), on_host.nbytes()};
}

/// Two words for each, its name and its form, and then the bytes of all.
void send(net::Channel& channel, const Delivery& delivery) {
  net::Channel::Words words;
  std::vector<at::Tensor> on_host;
  for (const auto& [name, tensor] : delivery.tensors) {
    if (!tensor.defined()) continue;
    words.push_back(name);
    words.push_back(concat(static_cast<int>(tensor.scalar_type()), ' ',
                           delivery.wanting_gradients.count(name), ' ', join(tensor.sizes(), " ")));
    on_host.push_back(tensor.detach().cpu().contiguous());
  }
  channel.send(words);
  for (const at::Tensor& tensor : on_host) channel.write(bytes_in(tensor));
}

Delivery receive_delivery(net::Channel& channel, at::Device device) {
  Delivery delivery;
  const net::Channel::Words words = channel.receive();
  for (std::size_t at = 0; at + 1 < words.size(); at += 2) {
    std::istringstream form(words[at + 1]);
    int type = 0;
    bool wants_gradient = false;
    form >> type >> wants_gradient;
    const std::vector<std::int64_t> sizes(std::istream_iterator<std::int64_t>(form), {});
    const at::Tensor tensor = at::empty(sizes, static_cast<at::ScalarType>(type));
    channel.read(bytes_in(tensor));
    delivery.tensors[words[at]] = tensor.to(device);
    if (wants_gradient) delivery.wanting_gradients.insert(words[at]);
  }
  return delivery;
}

struct Head {
  Step step;
  double loss;
  std::int64_t count;
  double gradient_norm;
  std::size_t losses;  ///< how many numbers follow
};

}  // namespace

void send(net::Channel& channel, const Parcel& parcel) {
  const Head head{parcel.step, parcel.vote.loss, parcel.vote.count, parcel.vote.gradient_norm,
                  parcel.losses.size()};
  channel.write(std::as_bytes(std::span(&head, 1)));
  if (head.losses > 0) channel.write(std::as_bytes(std::span(parcel.losses)));
  send(channel, parcel.feed.inputs);
  send(channel, Delivery{parcel.feed.targets});
}

Parcel receive(net::Channel& channel, at::Device device) {
  Head head{};
  channel.read(std::as_writable_bytes(std::span(&head, 1)));
  Losses losses(head.losses);
  if (head.losses > 0) channel.read(std::as_writable_bytes(std::span(losses)));
  return {head.step,
          {.loss = head.loss, .count = head.count, .gradient_norm = head.gradient_norm},
          {receive_delivery(channel, device), receive_delivery(channel, device).tensors},
          std::move(losses)};
}

Delivery detached(const NamedTensors& tensors) {
  Delivery delivery;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) continue;
    delivery.tensors[name] = tensor.detach();
    if (tensor.requires_grad()) delivery.wanting_gradients.insert(name);
  }
  return delivery;
}

void Switchboard::open(const TableContext& context, Answer answer) {
  const std::string& address = context.groups.address();
  if (!endpoints_.contains(address)) {
    const auto put_through = [desk = desk_](net::Link link) {
      const std::scoped_lock lock(desk->mutex);
      if (desk->answer) desk->answer(std::move(link));
    };
    endpoints_[address] = gateway_.listen({address, 0}, {{{relay_service, put_through}}});
  }
  const std::scoped_lock lock(desk_->mutex);
  desk_->answer = std::move(answer);
  context.groups.connection().rendezvous->set(key_of(context.plan.rank),
                                              endpoints_[address].to_string());
}

void Switchboard::close() {
  const std::scoped_lock lock(desk_->mutex);
  desk_->answer = nullptr;
}

net::Channel accept(const TableContext& context, net::Link link) {
  net::Channel channel(std::move(link), std::chrono::years(1));
  channel.cancel_when([stop = context.stop] { return stop.stop_requested(); });
  net::offer_local_socket(channel);
  if (channel.receive() != greeting_of(context))
    throw PeerError("the caller is of another generation");
  return channel;
}

Onward::Onward(const TableContext& context, net::Gateway& gateway)
    : context_(context),
      gateway_(gateway),
      stage_(context.plan.split.stage_of(context.plan.rank) + 1),
      turn_(context.plan.rank) {}

Parcel Onward::call(const Parcel& parcel) {
  turn_ = (turn_ + 1) % context_.plan.split.workers[stage_];
  return call_again(parcel);
}

Parcel Onward::call_again(const Parcel& parcel) {
  const int rank = context_.plan.split.first_rank_of(stage_) + turn_;
  try {
    if (!channels_.contains(rank)) {
      const std::string endpoint = context_.groups.connection().rendezvous->get(
          key_of(rank), context_.groups.deadline(), context_.stop);
      channels_
          .emplace(rank,
                   tables::await_service(gateway_, endpoint, relay_service,
                                         net::Seconds(context_.job.cluster.timeout), context_.stop))
          .first->second.send(greeting_of(context_));
    }
    send(channels_.at(rank), parcel);
    return receive(channels_.at(rank), context_.device);
  } catch (const PeerError& error) {
    throw PeerError(concat("worker ", rank, ": ", error.what()));
  }
}

}  // namespace troupe::training
