#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/data/records/block.hpp"
#include "runtime/data/records/block_shuffle.hpp"
#include "runtime/data/records/record.hpp"
#include "runtime/data/records/spill_buffer.hpp"

namespace troupe::data::records {

/// How much memory a set takes, as packed records. The shuffled order depends on these, so a run
/// resumes exactly only as long as they stay as they are.
struct Budget {
  std::size_t resident_bytes = 384 << 20;  ///< a set that is no larger is kept whole
  std::size_t block_bytes = 2 << 20;
  std::size_t window_blocks = 32;  ///< a larger one keeps a little over two windows
};

/// The records of some files, by index. They are all parsed once, at the start. If they do not fit
/// the budget, only where each block starts is kept, and blocks are parsed again when they are
/// needed. Several threads may use it at once.
class RecordSet {
 public:
  /// Shows each record to `statistics`. The job must outlive this. Throws `InputError`.
  RecordSet(const job::Job& job, std::vector<Input> inputs, Statistics& statistics,
            Budget budget = {});

  std::int64_t size() const { return starts_.back(); }
  bool is_streamed() const { return resident_.size() < origins_.size(); }
  /// How many blocks have been parsed again.
  std::int64_t loads() const;

  void read(std::span<const std::int64_t> indices, const Shape& shape, Samples samples) const;
  /// Leaves all records after so many out of the shuffled order.
  void hold_out_after(std::int64_t records);
  /// For a streamed set: replaces places in an epoch's order by indices.
  void shuffle(std::uint64_t seed, std::int64_t epoch, std::span<std::int64_t> places) const;

 private:
  /// Where a block starts. It may go on into the next inputs.
  struct Origin {
    std::size_t input = 0;
    Mark mark;  ///< without its window
    SpillBuffer::Receipt window;
    std::uint32_t checksum = 0;
  };

  struct Cached {
    std::mutex loading;
    Block block;
    std::int64_t last_use = 0;
  };

  void scan(Statistics& statistics);
  void open_block(std::size_t input, Mark mark);
  /// `progress` is the share of the inputs' bytes that has been read.
  void close_block(Block& block, double progress);
  Block load(std::size_t number) const;
  std::shared_ptr<const Cached> cached(std::size_t number) const;

  const job::Job& job_;
  std::vector<Input> inputs_;
  Budget budget_;
  std::vector<Origin> origins_;
  std::vector<std::int64_t> starts_{0};  ///< the first index of each block, and then the size
  std::vector<std::int64_t> shuffled_starts_;
  SpillBuffer windows_;
  std::size_t packed_bytes_ = 0;
  std::vector<Block> resident_;

  mutable std::mutex mutex_;
  mutable std::map<std::size_t, std::shared_ptr<Cached>> cache_;
  mutable std::int64_t uses_ = 0;
  mutable std::int64_t loads_ = 0;
  /// Threads may be on both sides of an epoch's end.
  mutable std::array<std::shared_ptr<const BlockShuffle>, 2> orders_;
};

/// The labels that occur, in the order of their bytes, if the job trains a classifier on CSV and
/// its first label is a word. Otherwise none.
std::vector<std::string> classes_in(const job::Job& job, const std::vector<Input>& inputs);

std::int64_t count_records(const job::Job& job, const std::vector<Input>& inputs);

}  // namespace troupe::data::records
