#include "runtime/comm/tcp/carrier.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "messages/text.hpp"

namespace troupe::comm::tcp {
namespace {

std::vector<int> all_ranks(std::size_t size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

Carrier::Carrier(const GroupOptions& options, std::optional<shm::Segment> segment,
                 Clock::time_point deadline, std::function<void(const Error&)> on_failure)
    : timeout_(options.timeout),
      check_calls_(options.check_calls),
      mesh_(options, deadline, std::move(on_failure)),
      everyone_(mesh_, all_ranks(options.hosts.size())) {
  if (!segment) return;
  std::map<std::string, int> numbers;
  for (int rank = 0; rank < mesh_.size(); ++rank) {
    const auto [host, is_new] = numbers.emplace(options.hosts[rank], leaders_.size());
    if (is_new) leaders_.push_back(rank);
    host_of_.push_back(host->second);
  }
  neighbours_ = segment->members;
  if (segment->index == 0) across_.emplace(mesh_, leaders_);
  if (segment->memory) {
    // The whole group keeps the deadlines, because only it can tell which rank is missing.
    const GroupOptions patient = {.timeout = std::chrono::years(2), .progress = Progress::caller};
    host_ = std::make_unique<shm::ShmGroup>(std::move(*segment), patient);
  }
}

void Carrier::run(const Request& request) {
  const Call& call = request.call;
  if (!call.is_collective()) return transfer(request);
  mesh_.begin_collective(call);
  if (check_calls_) everyone_.check(call);
  if (leaders_.empty()) return everyone_.run(request, tag_of(call));
  if (host_) check_on_host(call);
  run_on_two_levels(request);
}

void Carrier::fail(const Error& error) {
  if (host_) host_->fail(error);
  mesh_.fail(error);
}

Error Carrier::explain_delay(const Call& call) {
  const auto because = [&](const std::string& cause) {
    return timeout_error(mesh_.rank(), call, timeout_, cause);
  };
  if (!call.is_collective()) {
    return because(concat("rank ", call.peer, " never arrived with a matching call"));
  }
  const auto positions = mesh_.call_the_roll();
  const auto own = *positions[mesh_.rank()];
  std::vector<int> missing;
  for (int rank = 0; rank < mesh_.size(); ++rank) {
    const auto& position = positions[rank];
    if (!position || position->collectives < own.collectives) {
      missing.push_back(rank);
    } else if (position->collectives == own.collectives && position->call != own.call) {
      return rank < mesh_.rank() ? mismatch_error(rank, position->call, mesh_.rank(), own.call)
                                 : mismatch_error(mesh_.rank(), own.call, rank, position->call);
    }
  }
  return because(missing.empty() ? "every rank arrived, but the data did not get through in time"
                                 : name_ranks(missing) + " never arrived or froze");
}

void Carrier::transfer(const Request& request) {
  const Call& call = request.call;
  if (const int place = place_on_host(call.peer); place >= 0) {
    auto nearby = request;
    nearby.call.peer = place;
    return host_->start(nearby).wait();
  }

  const auto move = [&](int tag, const void* input, void* output, std::size_t bytes) {
    Batch batch(mesh_, tag);
    call.kind == CallKind::send ? batch.send(call.peer, input, bytes)
                                : batch.recv(call.peer, output, bytes);
    batch.wait();
  };
  // An empty message travels as its call, so that it still has to be matched.
  if (check_calls_ || call.count == 0) {
    Call sent;
    move(check_calls_ ? send_check_tag : tag_of(call), &call, &sent, sizeof(Call));
    if (call.kind == CallKind::recv) check_match(call.peer, sent, mesh_.rank(), call);
  }
  move(tag_of(call), request.input, request.output, call.bytes());
}

/// The segment checks only the steps that it carries, and calls that differ may have the same
/// steps.
void Carrier::check_on_host(const Call& call) {
  std::vector<Call> calls(neighbours_.size());
  host_
      ->all_gather({&call, sizeof(Call), DataType::uint8},
                   {calls.data(), calls.size() * sizeof(Call), DataType::uint8})
      .wait();
  for (std::size_t place = 1; place < calls.size(); ++place) {
    check_match(neighbours_[0], calls[0], neighbours_[place], calls[place]);
  }
}

void Carrier::run_on_two_levels(const Request& request) {
  Call call = request.call;
  const int tag = tag_of(call);
  switch (call.kind) {
    case CallKind::barrier:
    case CallKind::all_reduce:
      return all_reduce_on_two_levels(call, request.output, tag);
    case CallKind::reduce: {
      // Only the root's data may change.
      if (call.peer != mesh_.rank()) scratch_.assign(request.input, request.input + call.bytes());
      auto* data = call.peer == mesh_.rank() ? request.output : scratch_.data();
      return all_reduce_on_two_levels(call, data, tag);
    }
    case CallKind::reduce_scatter: {
      const auto block_bytes = call.bytes();
      call.count *= mesh_.size();
      scratch_.assign(request.input, request.input + call.bytes());
      all_reduce_on_two_levels(call, scratch_.data(), tag);
      return copy_bytes(request.output, scratch_.data() + mesh_.rank() * block_bytes, block_bytes);
    }
    case CallKind::broadcast: {
      const int root_place = place_on_host(call.peer);
      if (root_place >= 0) run_on_host(call, CallKind::broadcast, root_place, request.output);
      call.peer = host_of_[call.peer];
      if (across_) across_->run({call, request.input, request.output}, tag);
      if (root_place < 0) run_on_host(call, CallKind::broadcast, 0, request.output);
      return;
    }
    default:
      return everyone_.run(request, tag);
  }
}

void Carrier::all_reduce_on_two_levels(Call call, std::byte* data, int tag) {
  call.kind = CallKind::all_reduce;
  run_on_host(call, CallKind::reduce, 0, data);
  if (across_) across_->run({call, data, data}, tag);
  run_on_host(call, CallKind::broadcast, 0, data);
}

void Carrier::run_on_host(Call call, CallKind kind, int root, std::byte* data) {
  if (!host_) return;
  call.kind = kind;
  call.peer = root;
  if (call.reduction == Reduction::average) call.reduction = Reduction::sum;  // the leaders divide
  host_->start({call, data, data}).wait();
}

/// -1 unless `rank` shares this rank's segment.
int Carrier::place_on_host(int rank) const {
  const auto place = std::find(neighbours_.begin(), neighbours_.end(), rank);
  return place == neighbours_.end() ? -1 : static_cast<int>(place - neighbours_.begin());
}

}  // namespace troupe::comm::tcp
