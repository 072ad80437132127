#include "runtime/worker/watch/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "messages/text.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::watch {
namespace {

at::ScalarType printed_type(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kDouble) return at::kDouble;
  return tensor.is_floating_point() ? at::kFloat : at::kLong;
}

template <class Number>
void append_numbers(std::string& text, const void* numbers, std::int64_t first, std::int64_t count,
                    char separator) {
  std::array<char, 32> digits{};
  for (std::int64_t place = 0; place < count; ++place) {
    if (place > 0) text += separator;
    const Number number = static_cast<const Number*>(numbers)[first + place];
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  }
}

}  // namespace

Values::Values(const at::Tensor& tensor, Meaning meaning)
    : values_(tensor.detach().to(at::kCPU, printed_type(tensor), /*non_blocking=*/false,
                                 /*copy=*/true, at::MemoryFormat::Contiguous)),
      meaning_(meaning),
      width_(tensor.dim() == 0 ? 1 : tensor.numel() / std::max<std::int64_t>(1, tensor.size(0))) {}

void Values::append(std::string& text, std::int64_t first, std::int64_t count,
                    char separator) const {
  const auto append_as = values_.scalar_type() == at::kFloat    ? append_numbers<float>
                         : values_.scalar_type() == at::kDouble ? append_numbers<double>
                         : meaning_ == Meaning::keys            ? append_numbers<std::uint64_t>
                                                                : append_numbers<std::int64_t>;
  append_as(text, values_.const_data_ptr(), first, count, separator);
}

Reading Values::fetched(Step step, const std::string& label) const {
  constexpr std::int64_t most_printed = 8;
  constexpr std::int64_t most_kept = 1000;
  Reading reading{Reading::Kind::fetch, step, label};
  if (values_.dim() > 0) reading.text = concat('[', join(values_.sizes()), "] ");
  append(reading.text, 0, std::min(values_.numel(), most_printed), ' ');
  if (values_.numel() > most_printed) reading.text += " ...";
  if (values_.numel() > most_printed && meaning_ == Meaning::numbers) {
    reading.text +=
        concat("  min ", values_.min().item<double>(), "  mean ",
               values_.mean(at::kDouble).item<double>(), "  max ", values_.max().item<double>());
  }
  const at::Tensor kept = values_.flatten().slice(0, 0, most_kept).to(at::kDouble);
  reading.values.assign(kept.const_data_ptr<double>(),
                        kept.const_data_ptr<double>() + kept.numel());
  return reading;
}

std::string first_fault_in(const at::Tensor& tensor) {
  if (!tensor.is_floating_point()) return "";
  const at::Tensor values = tensor.detach();
  if (values.isfinite().all().item<bool>()) return "";
  return values.isnan().any().item<bool>() ? "NaN" : "an infinity";
}

std::string text_in(const at::Tensor& field, std::int64_t row) {
  const std::int64_t width = field.numel() / field.size(0);
  const std::string_view padded(static_cast<const char*>(field.const_data_ptr()) + row * width,
                                width);
  std::string text(padded.substr(0, padded.find('\0')));
  // So that no text passes for the escape of another.
  for (std::size_t place = 0; (place = text.find("\\x", place)) != text.npos; ++place) {
    text.insert(place + 1, "x5c");
  }
  // Readers of TSV would take all up to the next quote for one value, and spreadsheets would run a
  // formula.
  const bool is_number = text.find_first_not_of("0123456789.", 1) == text.npos;
  if (text.find_first_of(is_number ? "\"=@" : "\"=@+-") == 0) {
    text.replace(0, 1, concat("\\x", std::hex, int{text.front()}));
  }
  return data::escaped(printable(text));
}

}  // namespace troupe::watch
