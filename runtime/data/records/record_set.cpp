#include "runtime/data/records/record_set.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"

namespace troupe::data::records {

RecordSet::RecordSet(const job::Job& job, std::vector<Input> inputs, Statistics& statistics,
                     Budget budget)
    : job_(job), inputs_(std::move(inputs)), budget_(budget), windows_(4 * budget.block_bytes) {
  check_keys(job);
  scan(statistics);
  shuffled_starts_ = starts_;
  // The forecast that it would not fit was wrong.
  while (packed_bytes_ <= budget_.resident_bytes && is_streamed()) {
    resident_.push_back(load(resident_.size()));
  }
}

void RecordSet::scan(Statistics& statistics) {
  std::uint64_t all_bytes = 1;
  for (const Input& input : inputs_) all_bytes += input.size();
  std::uint64_t earlier_bytes = 0;
  Record record;
  Block block;
  open_block(0, {});
  for (std::size_t input = 0; input < inputs_.size(); ++input) {
    const Parser parse = parser_for(job_, inputs_[input]);
    Lines lines(inputs_[input]);
    while (parse(lines, record)) {
      statistics.add(record, lines);
      block.append(record);
      // By the packed size, so that the order does not depend on how the files are written.
      if (block.bytes() < budget_.block_bytes) continue;
      close_block(block, static_cast<double>(earlier_bytes + lines.progress()) /
                             static_cast<double>(all_bytes));
      open_block(input, lines.mark());
    }
    earlier_bytes += lines.progress();
  }
  if (block.size() == 0) {
    origins_.pop_back();
  } else {
    close_block(block, 1);
  }
}

void RecordSet::open_block(std::size_t input, Mark mark) {
  const SpillBuffer::Receipt window = windows_.put(std::string(std::move(mark.restart.window)));
  origins_.push_back({input, std::move(mark), window});
}

void RecordSet::close_block(Block& block, double progress) {
  starts_.push_back(starts_.back() + block.size());
  origins_.back().checksum = block.checksum();
  packed_bytes_ += block.bytes();
  // A set that is bound not to fit need not fill the budget first.
  const double forecast = static_cast<double>(packed_bytes_) / progress;
  const bool may_fit = resident_.size() + 1 == origins_.size() &&
                       packed_bytes_ <= budget_.resident_bytes &&
                       forecast <= 1.25 * static_cast<double>(budget_.resident_bytes);
  if (may_fit) {
    resident_.push_back(block);
  } else {
    resident_.clear();
  }
  block.clear();
}

Block RecordSet::load(std::size_t number) const {
  const Origin& origin = origins_[number];
  const std::int64_t size = starts_[number + 1] - starts_[number];
  Record record;
  Block block;
  for (std::size_t input = origin.input; input < inputs_.size() && block.size() < size; ++input) {
    const Parser parse = parser_for(job_, inputs_[input]);
    Lines lines(inputs_[input]);
    if (input == origin.input) {
      Mark mark = origin.mark;
      mark.restart.window = windows_.get(origin.window);
      lines.seek(mark);
    }
    while (block.size() < size && parse(lines, record)) block.append(record);
  }
  if (block.size() != size || block.checksum() != origin.checksum) {
    throw InputError(concat(inputs_[origin.input].name, ": has changed since the job started",
                            origin.input + 1 < inputs_.size() ? ", or a later file has" : ""));
  }
  return {block};  // a copy has no spare capacity
}

std::shared_ptr<const RecordSet::Cached> RecordSet::cached(std::size_t number) const {
  std::shared_ptr<Cached> entry;
  {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Cached>& place = cache_[number];
    if (!place) {
      place = std::make_shared<Cached>();
      ++loads_;
    }
    entry = place;
    entry->last_use = ++uses_;
    if (cache_.size() > 2 * budget_.window_blocks + 2) {
      cache_.erase(std::min_element(cache_.begin(), cache_.end(), [](auto& one, auto& other) {
        return one.second->last_use < other.second->last_use;
      }));
    }
  }
  const std::scoped_lock lock(entry->loading);
  if (entry->block.size() == 0) entry->block = load(number);
  return entry;
}

std::int64_t RecordSet::loads() const {
  const std::scoped_lock lock(mutex_);
  return loads_;
}

void RecordSet::read(std::span<const std::int64_t> indices, const Shape& shape,
                     Samples samples) const {
  // Shuffled records lie all over memory. Finding some before reading any overlaps the misses.
  constexpr std::size_t group_size = 16;
  constexpr std::size_t line_bytes = 64;
  std::array<const std::byte*, group_size> records;
  std::array<std::shared_ptr<const Cached>, group_size> held;
  while (!indices.empty()) {
    const std::size_t count = std::min(indices.size(), group_size);
    for (std::size_t place = 0; place < count; ++place) {
      const std::size_t number = run_of(starts_, indices[place]);
      if (is_streamed()) held[place] = cached(number);
      const Block& block = is_streamed() ? held[place]->block : resident_[number];
      records[place] = block.record(indices[place] - starts_[number]);
    }
    for (std::size_t place = 0; place < count; ++place) {
      for (std::size_t line = 0; line < 5; ++line) {
        __builtin_prefetch(records[place] + line * line_bytes);
      }
    }
    for (std::size_t place = 0; place < count; ++place) {
      Block::unpack(records[place], shape, samples);
    }
    indices = indices.subspan(count);
  }
}

void RecordSet::hold_out_after(std::int64_t records) {
  shuffled_starts_.assign(starts_.begin(), std::ranges::lower_bound(starts_, records));
  shuffled_starts_.push_back(records);
}

void RecordSet::shuffle(std::uint64_t seed, std::int64_t epoch,
                        std::span<std::int64_t> places) const {
  std::shared_ptr<const BlockShuffle> order;
  {
    const std::scoped_lock lock(mutex_);
    auto& kept = orders_.at(epoch % 2);
    if (!kept || !kept->is_of(seed, epoch)) {
      kept = std::make_shared<BlockShuffle>(seed, epoch, shuffled_starts_, budget_.window_blocks);
    }
    order = kept;
  }
  for (std::int64_t& place : places) place = (*order)[place];
}

}  // namespace troupe::data::records
