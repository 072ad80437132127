#include "runtime/data/records/lines.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "messages/text.hpp"
#include "runtime/data/records/record.hpp"

namespace troupe::data::records {
namespace {

using namespace std::string_view_literals;

/// By how their files start.
constexpr std::pair<std::string_view, const char*> other_formats[] = {
    {"PAR1\x15"sv, "a Parquet file; convert it, as with pandas.read_parquet(FILE).to_csv(...)"},
    {"ARROW1\0"sv, "an Arrow file; convert it, as with pandas.read_feather(FILE).to_csv(...)"},
    {"PK\3\4"sv, "a zip archive or a workbook; unpack it, or save it as CSV"},
    {"\xd0\xcf\x11\xe0"sv, "an Excel workbook; save it as CSV"},
    {"\x28\xb5\x2f\xfd"sv, "compressed with zstd; unpack it, or use gzip"},
    {"\3757zXZ"sv, "compressed with xz; unpack it, or use gzip"},
    {"BZh91AY&SY"sv, "compressed with bzip2; unpack it, or use gzip"}};

}  // namespace

Lines::Lines(const Input& input) : name_(input.name), bytes_(Bytes::open(input)) {
  std::array<char, 64> room;
  const std::string_view head(room.data(), bytes_->read(room));
  bytes_->seek(0, {});
  for (const auto& [start, format] : other_formats) {
    if (head.starts_with(start)) throw InputError(concat(name_, ": is ", format));
  }
  if (decoder_ = WideDecoder::for_mark_of(head); decoder_) {
    unit_bytes_ = decoder_->mark().size();
    low_byte_ = decoder_->mark().find('\xff');
  } else if (head.find('\0') != head.npos) {
    throw InputError(
        name_ + ": is neither text nor gzip, as it has bytes of value 0; save it as UTF-8 text");
  }
}

std::optional<std::string_view> Lines::next() {
  std::size_t length = 0;
  // What follows a CR must be at hand too, because it may be the LF of a CRLF.
  do {
    length = find_ending(begin_ + length / unit_bytes_ * unit_bytes_) - begin_;
    if (length > longest_line_bytes) {
      throw error(number_ + 1,
                  concat("the line is longer than the limit of ", longest_line_bytes, " bytes"));
    }
  } while (begin_ + length + 2 * unit_bytes_ > end_ && fill());
  if (begin_ == end_) return std::nullopt;

  std::string_view line(&buffer_[begin_], length);
  const std::size_t ending = begin_ + length;
  const std::size_t units = is_at(ending, '\r') && is_at(ending + unit_bytes_, '\n') ? 2 : 1;
  begin_ = std::min(end_, ending + units * unit_bytes_);
  ++number_;
  if (decoder_) {
    if (!decoder_->decode(line, decoded_))
      throw error(number_, concat("is not valid UTF-", 8 * unit_bytes_));
    line = decoded_;
  }
  // On any line, because files get joined.
  constexpr std::string_view byte_order_mark = "\ufeff";
  while (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  return line;
}

InputError Lines::error(std::int64_t line, std::string_view cause) const {
  InputError found(concat(name_, ':', line, ": ", cause));
  return found;
}

Mark Lines::mark() {
  const std::uint64_t offset = buffer_offset_ + begin_;
  return {offset, number_, bytes_->restart_for(offset)};
}

void Lines::seek(const Mark& mark) {
  bytes_->seek(mark.offset, mark.restart);
  buffer_offset_ = mark.offset;
  number_ = mark.lines_before;
  begin_ = end_ = next_feed_ = 0;
}

bool Lines::fill() {
  constexpr std::size_t chunk_bytes = 1 << 16;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  buffer_offset_ += begin_;
  end_ -= begin_;
  begin_ = next_feed_ = 0;
  bytes_->restart_for(buffer_offset_);  // lets go of the earlier ones
  if (buffer_.size() < end_ + chunk_bytes) buffer_.resize(end_ + 2 * chunk_bytes);
  const std::size_t count = bytes_->read({&buffer_[end_], chunk_bytes});
  end_ += count;
  return count > 0;
}

std::size_t Lines::find_ending(std::size_t from) {
  if (decoder_) {
    while (from < end_ && !is_at(from, '\n') && !is_at(from, '\r')) from += unit_bytes_;
    return std::min(from, end_);
  }
  const std::string_view text(buffer_.data(), end_);
  next_feed_ = std::min(text.find('\n', std::max(from, next_feed_)), end_);
  return std::min(text.substr(0, next_feed_).find('\r', from), next_feed_);
}

bool Lines::is_at(std::size_t place, char wanted) const {
  if (place + unit_bytes_ > end_) return false;
  for (std::size_t byte = 0; byte < unit_bytes_; ++byte) {
    if (buffer_[place + byte] != (byte == low_byte_ ? wanted : '\0')) return false;
  }
  return true;
}

}  // namespace troupe::data::records
