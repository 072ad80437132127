#include "runtime/data/records/lines.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <iconv.h>

#include "messages/text.hpp"
#include "runtime/data/records/record.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data::records {

Lines::Lines(const Input& input) : name_(input.name), bytes_(Bytes::open(input)) {
  std::array<char, 64> room;
  const std::string_view head(room.data(), bytes_->read(room));
  bytes_->seek(0, {});
  if (const WideEncoding* wide = wide_encoding_of(head)) {
    iconv_t opened = ::iconv_open("UTF-8", wide->name);
    if (reinterpret_cast<std::intptr_t>(opened) == -1) os::throw_system_error(name_);
    converter_.reset(opened, ::iconv_close);
    unit_bytes_ = wide->mark.size();
    low_byte_ = wide->mark.find('\xff');
  } else if (head.find('\0') != head.npos) {
    throw InputError(name_ +
                     ": holds zero bytes, so it is neither UTF-8 text nor gzip; unpack it, or save "
                     "it as text");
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
  if (converter_) line = converted(line);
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
  if (converter_) {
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

std::string_view Lines::converted(std::string_view wide) {
  converted_.resize(wide.size() * 3 / 2);
  char* input = const_cast<char*>(wide.data());
  char* output = converted_.data();
  std::size_t unread = wide.size();
  std::size_t room = converted_.size();
  ::iconv(converter_.get(), &input, &unread, &output, &room);
  if (unread > 0) throw error(number_, concat("is not valid UTF-", 8 * unit_bytes_));
  return {converted_.data(), converted_.size() - room};
}

}  // namespace troupe::data::records
