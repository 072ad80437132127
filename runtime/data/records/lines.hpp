#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "messages/errors.hpp"
#include "runtime/data/records/bytes.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data::records {

/// The start of a line, to come back to.
struct Mark {
  std::uint64_t offset = 0;
  std::int64_t lines_before = 0;
  Restart restart;
};

/// An input, line by line, as UTF-8. A line ends in LF, CRLF or CR. UTF-16 and UTF-32 are converted
/// if they are marked. Errors are `InputError`s.
class Lines {
 public:
  explicit Lines(const Input& input);

  /// Without its ending. It lasts until the next call.
  std::optional<std::string_view> next();

  /// Of the line that `next` gave last, from 1.
  std::int64_t number() const { return number_; }
  const std::string& name() const { return name_; }
  /// "file:line: `cause`".
  InputError error(std::int64_t line, std::string_view cause) const;

  Mark mark();
  void seek(const Mark& mark);
  std::uint64_t progress() const { return bytes_->progress(); }

 private:
  bool fill();
  /// The first line ending from `from` on, or `end_`.
  std::size_t find_ending(std::size_t from);
  bool is_at(std::size_t place, char wanted) const;

  std::string name_;
  std::unique_ptr<Bytes> bytes_;
  std::string buffer_;
  std::uint64_t buffer_offset_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t next_feed_ = 0;  ///< there is no LF from `begin_` up to here
  std::int64_t number_ = 0;

  std::size_t unit_bytes_ = 1;
  std::size_t low_byte_ = 0;  ///< its place within a unit
  std::optional<WideDecoder> decoder_;
  std::string decoded_;
};

}  // namespace troupe::data::records
