// A collective is a series of rounds. In each, every rank fills a slot of its own and stamps it,
// and then reads the slots of the others. A rank stamps a round only when it is done with the round
// before, so two slots for each rank are enough and nothing is ever acknowledged.
//
// Every slot carries its call, so ranks that disagree all find out before any reads a byte.

#include "runtime/comm/cpu/pieces.hpp"
#include "runtime/comm/cpu/reduce.hpp"
#include "runtime/comm/shm/stream.hpp"

namespace troupe::comm::shm {
namespace {

/// Up to this many bytes from all peers together, one round of an all-reduce, in which each rank
/// reduces everything, beats two rounds in which each reduces a share.
constexpr std::size_t one_round_bytes = 2 << 10;

class CollectiveStream final : public Stream {
 public:
  explicit CollectiveStream(const Seat& seat)
      : seat_(seat),
        layout_(seat.layout),
        rank_(seat.rank),
        size_(layout_.ranks()),
        stripe_bytes_(Layout::slot_bytes / size_ / cache_line_bytes * cache_line_bytes),
        sources_(size_) {}

  Step step(const Request& request) override {
    if (!posted_) {
      post(request);
      return Step::moved;
    }
    for (; arrived_ < size_; ++arrived_) {
      if (!has_arrived(arrived_)) return Step::stalled;
    }
    if (!midway()) check_calls();
    posted_ = false;
    read(request);
    if (collecting_) return Step::moved;
    done_bytes_ = chunk_.end() < request.call.bytes() ? chunk_.end() : 0;
    return done_bytes_ == 0 ? Step::finished : Step::moved;
  }

  std::vector<int> awaited() const override {
    std::vector<int> ranks;
    for (int rank = 0; rank < size_; ++rank) {
      if (!has_arrived(rank)) ranks.push_back(rank);
    }
    return ranks;
  }

  bool midway() const override { return done_bytes_ > 0 || collecting_; }

 private:
  Slot& slot(int rank) const { return layout_.round_slot(rank, round_); }
  std::byte* payload_of(int rank, const Call& call) const {
    const bool is_few = call.kind == CallKind::all_reduce && in_one_round(call) &&
                        call.bytes() <= sizeof(Slot::few);
    return is_few ? slot(rank).few.data() : slot(rank).payload();
  }
  bool has_arrived(int rank) const { return slot(rank).stamp.load() == round_; }

  void post(const Request& request) {
    const auto kind = request.call.kind;
    const bool striped = kind == CallKind::scatter || kind == CallKind::reduce_scatter ||
                         kind == CallKind::all_to_all;
    chunk_ =
        chunk_at(done_bytes_, striped ? stripe_bytes_ : Layout::slot_bytes, request.call.bytes());
    ++round_;
    write(request, payload_of(rank_, request.call));
    slot(rank_).call = request.call;
    slot(rank_).stamp.store(round_);
    layout_.header().wake_signal.notify();
    posted_ = true;
    arrived_ = 0;
  }

  void check_calls() const {
    for (int rank = 1; rank < size_; ++rank) {
      check_match(seat_.names[0], slot(0).call, seat_.names[rank], slot(rank).call);
    }
  }

  void write(const Request& request, std::byte* payload) const {
    const Call& call = request.call;
    const auto write_chunk = [&] {
      copy_bytes(payload, request.input + chunk_.offset, chunk_.bytes);
    };
    switch (call.kind) {
      case CallKind::all_reduce:
        return in_one_round(call) ? write_chunk() : write_shares(request, payload);
      case CallKind::all_gather:
        return write_chunk();
      case CallKind::reduce:
      case CallKind::gather:
        if (rank_ != call.peer) write_chunk();
        return;
      case CallKind::broadcast:
        if (rank_ == call.peer) write_chunk();
        return;
      case CallKind::scatter:
        if (rank_ == call.peer) write_stripes(request, payload);
        return;
      case CallKind::reduce_scatter:
      case CallKind::all_to_all:
        return write_stripes(request, payload);
      default:
        return;
    }
  }

  void read(const Request& request) {
    const Call& call = request.call;
    const bool is_root = rank_ == call.peer;
    const auto stripe = rank_ * stripe_bytes_;
    const auto own_block = rank_ * call.bytes();
    switch (call.kind) {
      case CallKind::all_reduce:
        return in_one_round(call) ? reduce_chunk(request, 0, 0) : read_shares(request);
      case CallKind::reduce:
        if (is_root) reduce_chunk(request, 0, 0);
        return;
      case CallKind::reduce_scatter:
        return reduce_chunk(request, stripe, own_block);
      case CallKind::broadcast:
        return copy_chunk(request, 0, 0);
      case CallKind::scatter:
        return copy_chunk(request, stripe, own_block);
      case CallKind::all_gather:
        return gather_chunk(request, 0, 0);
      case CallKind::gather:
        if (is_root) gather_chunk(request, 0, 0);
        return;
      case CallKind::all_to_all:
        return gather_chunk(request, stripe, own_block);
      default:
        return;
    }
  }

  /// Stripe r of the slot gets this chunk of block r of the input.
  void write_stripes(const Request& request, std::byte* payload) const {
    for_each_other([&](int rank) {
      copy_bytes(payload + rank * stripe_bytes_,
                 request.input + rank * request.call.bytes() + chunk_.offset, chunk_.bytes);
    });
  }

  /// What `rank` contributes to this chunk: a place in its slot, or in this rank's own input.
  const std::byte* source(const Request& request, int rank, std::size_t in_slot,
                          std::size_t in_input) const {
    return rank == rank_ ? request.input + in_input + chunk_.offset
                         : payload_of(rank, request.call) + in_slot;
  }

  void copy_chunk(const Request& request, std::size_t in_slot, std::size_t in_input) const {
    copy_bytes(request.output + chunk_.offset,
               source(request, request.call.peer, in_slot, in_input), chunk_.bytes);
  }

  void gather_chunk(const Request& request, std::size_t in_slot, std::size_t in_input) const {
    for (int rank = 0; rank < size_; ++rank) {
      copy_bytes(request.output + rank * request.call.bytes() + chunk_.offset,
                 source(request, rank, in_slot, in_input), chunk_.bytes);
    }
  }

  void reduce_chunk(const Request& request, std::size_t in_slot, std::size_t in_input) {
    reduce(request, in_slot, in_input, chunk_);
  }

  void reduce(const Request& request, std::size_t in_slot, std::size_t in_input, Piece result) {
    for (int rank = 0; rank < size_; ++rank) {
      sources_[rank] = source(request, rank, in_slot, in_input);
    }
    const Reducer reducer = {request.call.type, request.call.reduction, size_};
    reducer(sources_, request.output + result.offset, result.bytes);
  }

  bool in_one_round(const Call& call) const {
    return call.bytes() * (size_ - 1) <= one_round_bytes;
  }
  Piece share_of(int rank) const { return piece_of(chunk_.bytes, size_, rank); }

  /// A chunk of a large all-reduce takes two rounds. In the first a rank hands out the others'
  /// shares and reduces its own; in the second it collects their results.
  void write_shares(const Request& request, std::byte* payload) const {
    if (collecting_) return;
    for_each_other([&](int rank) {
      const auto share = share_of(rank);
      copy_bytes(payload + share.offset, request.input + chunk_.offset + share.offset, share.bytes);
    });
  }

  void read_shares(const Request& request) {
    collecting_ ? collect_shares(request) : reduce_share(request);
    collecting_ = !collecting_;
  }

  /// The result goes back where each contribution lay. This core has just fetched those cache
  /// lines, so that is about twice as fast as writing to a slot of its own.
  void reduce_share(const Request& request) {
    const auto share = share_of(rank_);
    const Piece result = {chunk_.offset + share.offset, share.bytes};
    reduce(request, share.offset, share.offset, result);
    for_each_other([&](int rank) {
      copy_bytes(slot(rank).payload() + share.offset, request.output + result.offset, result.bytes);
    });
  }

  void collect_shares(const Request& request) const {
    const std::byte* results = layout_.round_slot(rank_, round_ - 1).payload();
    for_each_other([&](int rank) {
      const auto share = share_of(rank);
      copy_bytes(request.output + chunk_.offset + share.offset, results + share.offset,
                 share.bytes);
    });
  }

  template <class Action>
  void for_each_other(const Action& action) const {
    for (int rank = 0; rank < size_; ++rank) {
      if (rank != rank_) action(rank);
    }
  }

  const Seat& seat_;
  const Layout& layout_;
  int rank_;
  int size_;
  std::size_t stripe_bytes_;  // of a slot that holds something for each rank
  std::vector<const std::byte*> sources_;

  std::uint64_t round_ = 0;
  bool posted_ = false;
  int arrived_ = 0;  // the ranks below it have posted this round

  std::size_t done_bytes_ = 0;  // of one block
  Piece chunk_;
  bool collecting_ = false;  // in the second round of an all-reduce's chunk
};

}  // namespace

std::unique_ptr<Stream> make_collective_stream(const Seat& seat) {
  return std::make_unique<CollectiveStream>(seat);
}

}  // namespace troupe::comm::shm
