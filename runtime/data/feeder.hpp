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

#include "runtime/data/staging.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::data {

/// The samples at `slice` of the order that `shuffle_seed` gives, or of file order with none.
NamedTensors read_batch(const IndexedSource& source, const plan::Slice& slice,
                        std::optional<std::uint64_t> shuffle_seed,
                        PixelType pixels = PixelType::floats);

/// Prepares a replica's micro-batches ahead, on a thread of its own, in a device's staging memory.
/// It knows what comes next because the deal is a pure function. Only the device's thread calls it.
/// A GPU gets the next micro-batch on its copy stream while it computes on this one.
class Feeder {
 public:
  struct MicroBatch {
    NamedTensors on_host;
    NamedTensors on_device;  ///< the same tensors, on a CPU
  };
  /// Its memory is used again once nothing refers to this, so keep it while work on it is queued.
  using Loan = std::shared_ptr<const MicroBatch>;

  /// Tries to fill a batch from another process, and tells whether it has.
  using Elsewhere =
      std::function<bool(const plan::Slice&, std::optional<std::uint64_t> shuffle_seed,
                         const NamedTensors& batch, const std::stop_token&)>;

  Feeder(std::shared_ptr<const IndexedSource> source, plan::Deal deal, device::Device& device,
         PixelType pixels, Elsewhere elsewhere = nullptr);

  Loan take(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed);

  /// One of a micro-batch's tensors as a model gets it: on the device, and with pixels as floats.
  at::Tensor tensor_of(const MicroBatch& batch, const std::string& name) const;

  /// Allocates now all that it needs to have so many loans out at once.
  void reserve(std::size_t loans);

  const plan::Deal& deal() const { return deal_; }

 private:
  enum class Upload {
    never,  ///< so queued work may still use the device memory, which has only just been allocated
    due,
    queued,
  };

  struct Slot {
    // Staging memory is freed first, which waits for any copy from it.
    NamedTensors device_room;
    NamedTensors room;  ///< for a whole micro-batch
    MicroBatch batch;   ///< their first rows
    Upload upload = Upload::never;
    plan::Slice slice;
    std::optional<std::uint64_t> shuffle_seed;
    std::exception_ptr error;
  };

  void upload(Slot& slot);
  void order(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed);
  std::shared_ptr<Slot> free_slot();
  std::shared_ptr<Slot> add_slot();
  void serve(const std::stop_token& stop);
  void fill(Slot& slot, const std::stop_token& stop);

  std::shared_ptr<const IndexedSource> source_;
  plan::Deal deal_;
  device::Device& device_;
  bool uploads_;
  PixelType pixels_;
  std::map<std::string, PixelDecoder> decoders_;  ///< of the fields that go as bytes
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
