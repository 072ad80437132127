#include "apps/bench/commands.hpp"
#include "apps/bench/report.hpp"
#include "apps/bench/timing.hpp"

namespace troupe::bench {
namespace {

using comm::CallKind;

bool has_blocks(CallKind kind) {
  return kind == CallKind::all_gather || kind == CallKind::gather || kind == CallKind::scatter ||
         kind == CallKind::reduce_scatter || kind == CallKind::all_to_all;
}

/// The bytes that must cross a rank's link for each byte of the buffer, as nccl-tests counts them.
double bus_factor(CallKind kind, int ranks) {
  const double others = (ranks - 1.0) / ranks;
  if (kind == CallKind::all_reduce) return 2 * others;
  return has_blocks(kind) ? others : 1;
}

/// One operation on buffers of one size, to be repeated.
class Trial {
 public:
  Trial(const Member& member, const Settings& settings, std::size_t bytes)
      : group_(member.group()), kind_(settings.operation) {
    const std::size_t blocks = has_blocks(kind_) ? member.size() : 1;
    const auto block_count =
        kind_ == CallKind::barrier ? 0 : bytes / size_of(settings.type) / blocks;
    whole_ = {nullptr, block_count * blocks, settings.type};
    other_ = {nullptr, kind_ == CallKind::all_to_all ? whole_.count : block_count, settings.type};
    whole_memory_ = member.allocate(whole_.bytes());
    if (has_blocks(kind_) || kind_ == CallKind::send)
      other_memory_ = member.allocate(other_.bytes());
    whole_.data = whole_memory_.get();
    other_.data = other_memory_.get();
  }

  std::size_t bytes() const { return whole_.bytes(); }

  void operator()() const {
    constexpr auto sum = comm::Reduction::sum;
    switch (kind_) {
      case CallKind::all_reduce:
        return group_.all_reduce(whole_, sum).wait();
      case CallKind::reduce:
        return group_.reduce(whole_, sum, 0).wait();
      case CallKind::broadcast:
        return group_.broadcast(whole_, 0).wait();
      case CallKind::all_gather:
        return group_.all_gather(other_, whole_).wait();
      case CallKind::gather:
        return group_.gather(other_, whole_, 0).wait();
      case CallKind::scatter:
        return group_.scatter(whole_, other_, 0).wait();
      case CallKind::reduce_scatter:
        return group_.reduce_scatter(whole_, other_, sum).wait();
      case CallKind::all_to_all:
        return group_.all_to_all(whole_, other_).wait();
      case CallKind::send:
      case CallKind::recv:
        return send_round_the_ring();
      case CallKind::barrier:
        return group_.barrier().wait();
    }
  }

 private:
  void send_round_the_ring() const {
    auto sent = group_.send(whole_, (group_.rank() + 1) % group_.size());
    group_.recv(other_, (group_.rank() + group_.size() - 1) % group_.size()).wait();
    sent.wait();
  }

  comm::Group& group_;
  CallKind kind_;
  comm::Buffer whole_;
  comm::Buffer other_;  // a block, or a second whole buffer
  std::shared_ptr<std::byte> whole_memory_;
  std::shared_ptr<std::byte> other_memory_;
};

}  // namespace

void time_collectives(Member& member, const Settings& settings) {
  const auto kind = settings.operation;
  Report report(member, settings);
  for (const auto bytes : settings.bytes) {
    const Trial trial(member, settings, bytes);
    const double microseconds = median_microseconds(
        trial, [&](double value) { return member.greatest(value); }, settings.seconds);
    const double gigabytes_a_second = static_cast<double>(trial.bytes()) / microseconds / 1e3;
    report.add({{"op", kind == CallKind::send ? "sendrecv" : name_of(kind)},
                {"type", name_of(settings.type)},
                {"bytes", trial.bytes()},
                {"median_us", microseconds},
                {"algorithm_gb_s", gigabytes_a_second},
                {"bus_gb_s", gigabytes_a_second * bus_factor(kind, member.size())}});
    if (kind == CallKind::barrier) break;  // it has no size
  }
}

}  // namespace troupe::bench
