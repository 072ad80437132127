#include "runtime/cuda/nccl/diagnosis.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "messages/text.hpp"

namespace troupe::comm::nccl {
namespace {

/// Past the window, how long the rendezvous gets to hand over a note that it already has.
constexpr std::chrono::milliseconds lookup_grace{50};

template <class Predicate>
std::vector<int> ranks_where(const GroupOptions& options, const Predicate& predicate) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(options.hosts); ++rank) {
    if (predicate(rank)) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace

Diagnosis::Diagnosis(GroupOptions options, Failure failure, std::uint64_t collectives,
                     std::chrono::milliseconds window)
    : options_(std::move(options)),
      failure_(std::move(failure)),
      note_{collectives, failure_.stalled, LastWords(failure_.error),
            failure_.error.kind() != Error::Kind::peer_failed},
      closes_at_(Clock::now() + window) {
  static_assert(std::is_trivially_copyable_v<Note>);
  if (options_.hosts.size() == 1) return;
  // Should this fail, the peers only get a poorer message, so nobody asks for its result.
  note_left_ = std::async(std::launch::async, [this] {
    options_.rendezvous->set(key_of(options_.rank),
                             std::string(reinterpret_cast<const char*>(&note_), sizeof note_));
  });
}

void Diagnosis::cut_short(const Error& error) {
  if (interruption_.stop_requested()) return;
  interrupted_by_ = error;
  interruption_.request_stop();
}

void Diagnosis::raise() {
  if (failure_.own_fault) std::rethrow_exception(failure_.own_fault);
  if (!verdict_) verdict_ = investigate();
  throw Error(*verdict_);
}

std::string Diagnosis::key_of(int rank) const { return concat(options_.id, "/failure/", rank); }

Error Diagnosis::investigate() {
  if (note_.is_first_cause && !note_.stalled) return failure_.error;

  Notes notes = {{options_.rank, note_}};
  const Note* timeout = note_.stalled ? &note_ : nullptr;
  for (const int peer : ranks_where(options_, [&](int rank) { return rank != options_.rank; })) {
    const auto note = read_note(peer);
    if (interruption_.stop_requested()) return *interrupted_by_;
    if (!note) continue;
    const Note& kept = notes[peer] = *note;
    if (timeout != nullptr || !kept.is_first_cause) continue;
    if (!kept.stalled) return kept.words.heard();
    timeout = &kept;
  }
  if (timeout != nullptr) return name_the_absent(*timeout, notes);

  const auto silent = ranks_where(options_, [&](int rank) { return !notes.contains(rank); });
  if (silent.empty()) return failure_.error;
  return {Error::Kind::peer_failed,
          concat(failure_.error.what(), "; no word from ", name_ranks(silent))};
}

std::optional<Diagnosis::Note> Diagnosis::read_note(int rank) const {
  try {
    const auto limit = std::max(closes_at_, Clock::now() + lookup_grace);
    const auto bytes = options_.rendezvous->get(key_of(rank), limit, interruption_.get_token());
    Note note;
    if (bytes.size() != sizeof note) return std::nullopt;
    std::memcpy(&note, bytes.data(), sizeof note);
    return note;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Error Diagnosis::name_the_absent(const Note& timeout, const Notes& notes) const {
  const auto absent = ranks_where(options_, [&](int rank) {
    return !notes.contains(rank) || notes.at(rank).collectives <= *timeout.stalled;
  });
  const auto cause = absent.empty() ? "all ranks arrived; `check_calls` tells if their calls differ"
                                    : name_ranks(absent) + " never arrived";
  return {Error::Kind::timed_out, timeout.words.heard().what() + cause};
}

}  // namespace troupe::comm::nccl
