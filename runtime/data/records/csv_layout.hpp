#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/data/records/record.hpp"

namespace troupe::data::records {

/// How one CSV file is written.
struct CsvLayout {
  char separator = ',';
  char decimal = 0;                 ///< 0 if neither the job nor the first rows tell
  std::int64_t skipped_lines = 0;   ///< of titles, before the header or the first row
  std::vector<std::string> header;  ///< empty if there is none
  std::size_t width = 0;            ///< the columns that each row has
  std::size_t padded_width = 0;     ///< up to here, it may have more that are empty
  std::vector<std::size_t> places;  ///< the column of each of `uses_of(data)`
};

/// Works it out from the job and the file's first rows. Throws `InputError` where they do not tell.
CsvLayout layout_of(const job::Data& data, const Input& input);

/// Whether the cells of that use are numbers.
bool holds_numbers(const job::Data& data, const Use& use);

/// Empty, or among `data.missing`.
bool is_missing(const job::Data& data, std::string_view cell);

}  // namespace troupe::data::records
