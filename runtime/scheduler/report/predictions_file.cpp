#include "runtime/scheduler/report/predictions_file.hpp"

#include <fstream>
#include <stdexcept>
#include <utility>

namespace troupe::report {

namespace fs = std::filesystem;

void PredictionsFile::rewind(std::int64_t samples) {
  const os::Path path = files_.predictions_so_far();
  // The last scheduler was killed between publishing it and recording the end.
  if (samples > 0 && !fs::exists(path) && fs::exists(files_.predictions())) {
    fs::rename(files_.predictions(), path);
  }
  std::uintmax_t bytes = 0;
  std::ifstream stored(path);
  std::string line;
  for (std::int64_t left = samples > 0 ? samples + 1 : 0; left > 0; --left) {  // with the heading
    if (!std::getline(stored, line) || stored.eof()) {
      throw std::runtime_error(concat(printable(path.string()), " no longer holds the first ",
                                      counted(samples, "prediction"),
                                      "; pass --overwrite to start again"));
    }
    bytes += line.size() + 1;
  }
  file_.emplace(path, os::OutputFile::Mode::append);
  fs::resize_file(path, bytes);
  written_ = samples;
  early_.clear();
}

void PredictionsFile::add(watch::Predictions part) {
  const std::int64_t first = part.first;
  early_.emplace(first, std::move(part));
  while (const auto next = early_.extract(written_)) {
    if (written_ == 0) file_->append_whole(next.mapped().heading + '\n');
    file_->append_whole(next.mapped().lines);
    written_ += next.mapped().count;
  }
}

void PredictionsFile::publish(std::int64_t samples) {
  if (written_ != samples) {
    throw std::runtime_error(
        concat("train.infer: the model gave no output with a row for each "
               "instance in the batch of sample ",
               written_));
  }
  sync();
  os::publish(files_.predictions_so_far(), files_.predictions());
}

}  // namespace troupe::report
