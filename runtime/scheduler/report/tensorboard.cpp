#include "runtime/scheduler/report/tensorboard.hpp"

#include <bit>
#include <iomanip>
#include <system_error>

#include <boost/crc.hpp>
#include <protozero/pbf_writer.hpp>

#include "messages/text.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/records.hpp"

namespace troupe::report {
namespace {

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
namespace field {
constexpr protozero::pbf_tag_type wall_time = 1, step = 2, version = 3, summary = 5, session = 7;
constexpr protozero::pbf_tag_type value = 1;                  // of a summary
constexpr protozero::pbf_tag_type tag = 1, simple_value = 2;  // of a value
constexpr protozero::pbf_tag_type status = 1;                 // of a session's log
}  // namespace field

template <class Fill>
std::string event_message(double time, Step step, Fill fill) {
  std::string message;
  protozero::pbf_writer event(message);
  event.add_double(field::wall_time, time);
  event.add_int64(field::step, step);
  fill(event);
  return message;
}

template <class Number>
std::string bytes_of(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// CRC-32C, masked as a TFRecord has it.
std::string checksum_of(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes_of(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

/// One tag that is not UTF-8 would make its whole event unreadable.
std::string tag_of(const std::string& group, const std::string& name) {
  return group + '/' + as_utf8(printable(name));
}

}  // namespace

// Files are read in the order of their names.
TensorBoard::TensorBoard(const os::Path& folder)
    : path_(folder / concat("events.out.tfevents.", std::fixed, std::setprecision(6),
                            os::unix_time(), ".troupe")) {
  add_record(event_message(os::unix_time(), 0, [](protozero::pbf_writer& event) {
    event.add_string(field::version, "brain.Event:2");
  }));
}

void TensorBoard::add(const events::Event& event) {
  std::visit([this](const auto& one) { on(one); }, event);
}

void TensorBoard::write() {
  if (unwritten_.empty()) return;
  try {
    if (!file_) {
      std::filesystem::create_directories(path_.parent_path());
      file_.emplace(path_, os::OutputFile::Mode::append);
    }
    file_->append_whole(unwritten_);
  } catch (const std::system_error&) {
  }
  unwritten_.clear();
}

// At the start of a session, TensorBoard forgets what it has from that step on.
void TensorBoard::on(const events::Decided& decided) {
  constexpr int start = 1;
  add_record(
      event_message(os::unix_time(), decided.journal.step + 1, [](protozero::pbf_writer& event) {
        protozero::pbf_writer(event, field::session).add_enum(field::status, start);
      }));
}

void TensorBoard::on(const events::Stepped& stepped) {
  const StepReport& report = stepped.report;
  Scalars scalars = {{"train/loss", report.loss},
                     {"train/lr", stepped.learning_rate},
                     {"train/gradient_norm", report.gradient_norm},
                     {"train/idle", report.idle_share}};
  for (const Total& part : report.losses)
    scalars.emplace_back(tag_of("losses", part.name), part.mean());
  add_scalars(report.time, report.step, scalars);
}

void TensorBoard::on(const events::Evaluated& evaluated) {
  Scalars scalars;
  for (const Total& total : evaluated.totals)
    scalars.emplace_back(tag_of("eval", total.name), total.mean());
  add_scalars(evaluated.time, evaluated.step, scalars);
}

void TensorBoard::on(const events::Observed& observed) {
  for (const Reading& reading : observed.readings) {
    if (reading.kind != Reading::Kind::fetch || reading.values.size() != 1) continue;
    add_scalars(os::unix_time(), reading.step,
                {{tag_of("fetch", reading.name), reading.values.front()}});
  }
}

void TensorBoard::add_scalars(double time, Step step, const Scalars& scalars) {
  add_record(event_message(time, step, [&](protozero::pbf_writer& event) {
    protozero::pbf_writer summary(event, field::summary);
    for (const auto& [tag, number] : scalars) {
      protozero::pbf_writer value(summary, field::value);
      value.add_string(field::tag, tag);
      value.add_float(field::simple_value, static_cast<float>(number));
    }
  }));
}

void TensorBoard::add_record(const std::string& message) {
  const std::string length = bytes_of(std::uint64_t{message.size()});
  unwritten_.append(length).append(checksum_of(length));
  unwritten_.append(message).append(checksum_of(message));
}

}  // namespace troupe::report
