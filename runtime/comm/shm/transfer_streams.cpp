// Each ordered pair of ranks has a ring of slots. A message is one chunk or more, even when empty.

#include "runtime/comm/cpu/pieces.hpp"
#include "runtime/comm/shm/stream.hpp"

namespace troupe::comm::shm {
namespace {

/// What both ends of a channel keep track of.
class TransferStream : public Stream {
 public:
  TransferStream(const Seat& seat, int peer) : seat_(seat), peer_(peer) {}

  std::vector<int> awaited() const override { return {peer_}; }

 protected:
  Piece next_chunk(const Call& call) const {
    return chunk_at(done_bytes_, seat_.layout.channel_slot_bytes(), call.bytes());
  }

  /// Tells the other end, through `counter`, that one more chunk is done.
  Step finish_chunk(const Call& call, std::atomic<std::uint64_t>& counter) {
    const auto end = next_chunk(call).end();
    counter.store(++chunks_);
    seat_.layout.header().wake_signal.notify();
    done_bytes_ = end < call.bytes() ? end : 0;
    return done_bytes_ == 0 ? Step::finished : Step::moved;
  }

  const Seat& seat_;
  int peer_;
  std::uint64_t chunks_ = 0;
  std::size_t done_bytes_ = 0;
};

class SendStream final : public TransferStream {
 public:
  using TransferStream::TransferStream;

  Step step(const Request& request) override {
    const auto taken = seat_.layout.chunks_taken(seat_.rank, peer_).value.load();
    if (chunks_ - taken == Layout::channel_slots) return Step::stalled;
    Slot& slot = seat_.layout.channel_slot(seat_.rank, peer_, chunks_);
    const auto chunk = next_chunk(request.call);
    copy_bytes(slot.payload(), request.input + chunk.offset, chunk.bytes);
    slot.call = request.call;
    return finish_chunk(request.call, slot.stamp);
  }

  bool midway() const override {
    return done_bytes_ > Layout::channel_slots * seat_.layout.channel_slot_bytes();
  }
};

class RecvStream final : public TransferStream {
 public:
  using TransferStream::TransferStream;

  Step step(const Request& request) override {
    Slot& slot = seat_.layout.channel_slot(peer_, seat_.rank, chunks_);
    if (slot.stamp.load() != chunks_ + 1) return Step::stalled;
    check_match(seat_.names[peer_], slot.call, seat_.names[seat_.rank], request.call);
    const auto chunk = next_chunk(request.call);
    copy_bytes(request.output + chunk.offset, slot.payload(), chunk.bytes);
    return finish_chunk(request.call, seat_.layout.chunks_taken(peer_, seat_.rank).value);
  }

  bool midway() const override { return done_bytes_ > 0; }
};

}  // namespace

std::unique_ptr<Stream> make_send_stream(const Seat& seat, int peer) {
  return std::make_unique<SendStream>(seat, peer);
}

std::unique_ptr<Stream> make_recv_stream(const Seat& seat, int peer) {
  return std::make_unique<RecvStream>(seat, peer);
}

}  // namespace troupe::comm::shm
