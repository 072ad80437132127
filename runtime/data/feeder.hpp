#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/data/source.hpp"
#include "runtime/device/device.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::data {

/// The samples at `slice` of the order that `shuffle_seed` gives, or of file order with none.
NamedTensors read_batch(const IndexedSource& source, const plan::Slice& slice,
                        std::optional<std::uint64_t> shuffle_seed);

/// Prepares a replica's micro-batches ahead, on a thread of its own, in a device's staging memory.
/// It knows what comes next because the deal is a pure function. Only the device's thread calls it.
class Feeder {
 public:
  /// The staging memory is used again once nothing refers to this.
  using Loan = std::shared_ptr<const NamedTensors>;

  /// Tries to fill a batch from another process, and tells whether it has.
  using Elsewhere =
      std::function<bool(const plan::Slice&, std::optional<std::uint64_t> shuffle_seed,
                         const NamedTensors& batch, const std::stop_token&)>;

  Feeder(std::shared_ptr<const IndexedSource> source, plan::Deal deal, device::Device& device,
         Elsewhere elsewhere = nullptr);

  Loan take(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed);

  /// Allocates now all that it needs to have so many loans out at once.
  void reserve(std::size_t loans);

  const plan::Deal& deal() const { return deal_; }

 private:
  struct Slot {
    NamedTensors room;   ///< for a whole micro-batch
    NamedTensors batch;  ///< its first rows
    plan::Slice slice;
    std::optional<std::uint64_t> shuffle_seed;
    std::exception_ptr error;
  };

  void order(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed);
  std::shared_ptr<Slot> free_slot();
  std::shared_ptr<Slot> add_slot();
  void serve(const std::stop_token& stop);
  void fill(Slot& slot, const std::stop_token& stop);

  std::shared_ptr<const IndexedSource> source_;
  plan::Deal deal_;
  device::Device& device_;
  std::size_t depth_;
  std::vector<std::shared_ptr<Slot>> slots_;
  Elsewhere elsewhere_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::shared_ptr<Slot>> ordered_;
  std::size_t filled_ = 0;  ///< how many at the front of `ordered_` are ready
  std::jthread reader_;
};

}  // namespace troupe::data
