#include "runtime/comm/tcp/team.hpp"

#include <algorithm>
#include <functional>
#include <string_view>

namespace troupe::comm::tcp {
namespace {

/// What a rank receives for one step of a reduction, from all its peers together.
constexpr std::size_t chunk_bytes = 4 << 20;
/// Up to this many bytes to all peers together, one exchange of everything beats two of shares.
constexpr std::size_t one_exchange_bytes = 128 << 10;

/// A member's share of a chunk, as a piece of the whole buffer.
auto shares_of(Piece chunk, int members) {
  return [chunk, members](int member) {
    const auto share = piece_of(chunk.bytes, members, member);
    return Piece{chunk.offset + share.offset, share.bytes};
  };
}

}  // namespace

int tag_of(const Call& call) {
  // Both ends of a send must get the same tag.
  const Call key = call.is_collective()
                       ? call
                       : Call{.kind = CallKind::send, .type = call.type, .count = call.count};
  const auto hash =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(&key), sizeof(key)});
  // The lowest bit keeps sends apart from collectives, which run at the same time.
  return first_free_tag + static_cast<int>(hash % (1U << 29)) * 2 + (call.is_collective() ? 0 : 1);
}

Team::Team(Mesh& mesh, std::vector<int> ranks)
    : mesh_(mesh),
      ranks_(std::move(ranks)),
      index_(
          static_cast<int>(std::find(ranks_.begin(), ranks_.end(), mesh.rank()) - ranks_.begin())),
      sources_(ranks_.size()) {}

/// Each member starts with its successor, so that they do not all send to one rank first.
template <class Action>
void Team::for_each_other(const Action& action) const {
  for (int distance = 1; distance < size(); ++distance) action((index_ + distance) % size());
}

void Team::run(const Request& request, int tag) {
  Batch batch(mesh_, tag);
  if (request.call.count == 0) {
    // A barrier, or any empty call: all still meet, or one that is not empty would go unnoticed.
    scratch_.resize(std::max(scratch_.size(), ranks_.size()));
    const Call gathering = {.kind = CallKind::all_gather, .count = 1};
    return move_blocks({gathering, scratch_.data() + index_, scratch_.data()}, batch);
  }
  switch (request.call.kind) {
    case CallKind::all_reduce:
      return all_reduce(request, batch);
    case CallKind::reduce:
      return reduce(request, batch);
    case CallKind::reduce_scatter:
      return reduce_scatter(request, batch);
    case CallKind::broadcast:
      return broadcast(request, batch);
    default:
      return move_blocks(request, batch);
  }
}

void Team::check(const Call& call) {
  std::vector<Call> calls(ranks_.size(), call);
  run({{.kind = CallKind::all_gather, .count = sizeof(Call)},
       reinterpret_cast<const std::byte*>(&call),
       reinterpret_cast<std::byte*>(calls.data())},
      collective_check_tag);
  check_match(calls);
}

/// Sends `piece_for(member)` of the input to each member, and reduces what comes back.
/// With no `result` it is left at the start of the scratch space.
template <class PieceFor>
void Team::reduce_pieces(const Request& request, Batch& batch, const PieceFor& piece_for,
                         std::byte* result) {
  const Piece own = piece_for(index_);
  scratch_.resize(std::max(scratch_.size(), own.bytes * size()));
  for_each_other([&](int member) {
    std::byte* place = scratch_.data() + member * own.bytes;
    batch.recv(ranks_[member], place, own.bytes);
    sources_[member] = place;
  });
  for_each_other([&](int member) {
    const Piece piece = piece_for(member);
    batch.send(ranks_[member], request.input + piece.offset, piece.bytes);
  });
  batch.wait();
  sources_[index_] = request.input + own.offset;
  const Reducer reducer = {request.call.type, request.call.reduction, mesh_.size()};
  reducer(sources_, result != nullptr ? result : scratch_.data(), own.bytes);
}

/// Each member has its own share of `data`, and gets the rest. Member `complete` has it all.
void Team::gather_shares(std::byte* data, std::size_t bytes, Batch& batch, int complete) {
  const auto own = piece_of(bytes, size(), index_);
  for_each_other([&](int member) {
    const auto share = piece_of(bytes, size(), member);
    if (index_ != complete) batch.recv(ranks_[member], data + share.offset, share.bytes);
    if (member != complete) batch.send(ranks_[member], data + own.offset, own.bytes);
  });
  batch.wait();
}

void Team::all_reduce(const Request& request, Batch& batch) {
  const auto bytes = request.call.bytes();
  if (bytes * (size() - 1) <= one_exchange_bytes) {
    const auto everything = [&](int) { return Piece{0, bytes}; };
    return reduce_pieces(request, batch, everything, request.output);
  }
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    const auto chunk = chunk_at(done, chunk_bytes, bytes);
    const auto share_for = shares_of(chunk, size());
    reduce_pieces(request, batch, share_for, request.output + share_for(index_).offset);
    gather_shares(request.output + chunk.offset, chunk.bytes, batch);
  }
}

void Team::reduce(const Request& request, Batch& batch) {
  const auto bytes = request.call.bytes();
  const int root = request.call.peer;
  for (std::size_t done = 0; done < bytes; done += chunk_bytes) {
    const auto share_for = shares_of(chunk_at(done, chunk_bytes, bytes), size());
    if (index_ == root) {
      reduce_pieces(request, batch, share_for, request.output + share_for(root).offset);
      for_each_other([&](int member) {
        const auto share = share_for(member);
        batch.recv(ranks_[member], request.output + share.offset, share.bytes);
      });
    } else {
      reduce_pieces(request, batch, share_for, nullptr);
      batch.send(ranks_[root], scratch_.data(), share_for(index_).bytes);
    }
    batch.wait();
  }
}

void Team::reduce_scatter(const Request& request, Batch& batch) {
  const auto bytes = request.call.bytes();
  const auto limit = piece_of(chunk_bytes, size(), 0).bytes;
  for (std::size_t done = 0; done < bytes; done += limit) {
    const auto in_block = [&](int member) {
      return Piece{member * bytes + done, chunk_at(done, limit, bytes).bytes};
    };
    reduce_pieces(request, batch, in_block, request.output + done);
  }
}

void Team::broadcast(const Request& request, Batch& batch) {
  const auto bytes = request.call.bytes();
  const int root = request.call.peer;
  // Large data goes out in shares that the members pass on, or the root's link would carry it all.
  const bool in_shares = size() > 2 && bytes * (size() - 1) > one_exchange_bytes;
  const auto piece_for = [&](int member) {
    return in_shares ? piece_of(bytes, size(), member) : Piece{0, bytes};
  };
  if (index_ == root) {
    for_each_other([&](int member) {
      batch.send(ranks_[member], request.input + piece_for(member).offset, piece_for(member).bytes);
    });
  } else {
    batch.recv(ranks_[root], request.output + piece_for(index_).offset, piece_for(index_).bytes);
  }
  batch.wait();
  if (in_shares) gather_shares(request.output, bytes, batch, root);
}

/// all_gather, gather, scatter and all_to_all: they differ in who sends, and who receives.
void Team::move_blocks(const Request& request, Batch& batch) {
  const Call& call = request.call;
  const auto bytes = call.bytes();
  const bool scatters = call.kind == CallKind::scatter;
  const bool input_has_blocks = scatters || call.kind == CallKind::all_to_all;
  const auto flows = [&](int from, int to) {
    return scatters ? from == call.peer : call.kind != CallKind::gather || to == call.peer;
  };
  const auto input_for = [&](int to) {
    return request.input + (input_has_blocks ? to * bytes : 0);
  };
  const auto output_of = [&](int from) { return request.output + (scatters ? 0 : from * bytes); };

  for_each_other([&](int member) {
    if (flows(member, index_)) batch.recv(ranks_[member], output_of(member), bytes);
    if (flows(index_, member)) batch.send(ranks_[member], input_for(member), bytes);
  });
  if (flows(index_, index_)) copy_bytes(output_of(index_), input_for(index_), bytes);
  batch.wait();
}

}  // namespace troupe::comm::tcp
