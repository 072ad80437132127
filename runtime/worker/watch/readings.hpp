#pragma once

// What workers show the scheduler, and how each kind lies in a `Reading`. It needs no LibTorch.

#include <array>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "messages/state.hpp"
#include "messages/text.hpp"

namespace troupe::watch {

/// What a thread's time in a step goes on.
enum class Work { reading, forward, loss, backward, optimize, communication, waiting, other };

inline constexpr std::array work_names = {"reading",  "forward",       "loss",    "backward",
                                          "optimize", "communication", "waiting", "other"};

inline std::string name_of(Work work) { return work_names.at(static_cast<std::size_t>(work)); }
inline bool is_compute(Work work) { return work >= Work::forward && work <= Work::optimize; }

/// Seconds, summed over some steps.
struct Timings {
  struct Layer {
    std::string name;  ///< printable
    double forward = 0;
    double backward = 0;
  };

  std::int64_t steps = 0;
  std::array<double, work_names.size()> by_work{};
  std::vector<Layer> layers;

  double& operator[](Work work) { return by_work[static_cast<std::size_t>(work)]; }
  double operator[](Work work) const { return by_work[static_cast<std::size_t>(work)]; }

  double compute() const {
    const Timings& own = *this;
    return own[Work::forward] + own[Work::loss] + own[Work::backward] + own[Work::optimize];
  }

  Reading to_reading(Step step) const {
    Reading reading{Reading::Kind::timing, step, "", "", {by_work.begin(), by_work.end()}};
    reading.values.push_back(static_cast<double>(steps));
    for (const Layer& layer : layers) {
      if (layer.forward + layer.backward == 0) continue;  // another rank has it
      reading.text += layer.name + '\n';
      reading.values.insert(reading.values.end(), {layer.forward, layer.backward});
    }
    return reading;
  }

  static Timings from(const Reading& reading) {
    Timings timings;
    std::size_t next = 0;
    const auto take = [&] { return reading.values.at(next++); };
    for (double& seconds : timings.by_work) seconds = take();
    timings.steps = static_cast<std::int64_t>(take());
    std::istringstream names(reading.text);
    for (std::string name; std::getline(names, name);) {
      timings.layers.push_back({name, take(), take()});
    }
    return timings;
  }
};

/// A stretch of one thread's time. With `Work::other` it is a whole step.
struct Span {
  Step step = 0;
  std::string name;
  Work work = Work::other;
  int thread = 0;
  double start = 0;  ///< Unix seconds
  double end = 0;

  Reading to_reading() const {
    return {Reading::Kind::trace,
            step,
            name,
            "",
            {static_cast<double>(work), static_cast<double>(thread), start, end}};
  }

  static Span from(const Reading& reading) {
    const std::vector<double>& values = reading.values;
    return {reading.step,
            reading.name,
            static_cast<Work>(static_cast<int>(values.at(0))),
            static_cast<int>(values.at(1)),
            values.at(2),
            values.at(3)};
  }
};

/// The lines of a run of samples.
struct Predictions {
  std::string heading;  ///< the file's first line
  std::string lines;
  std::int64_t first = 0;  ///< that sample's index
  std::int64_t count = 0;

  Reading to_reading(Step step) const {
    return {Reading::Kind::prediction,
            step,
            heading,
            lines,
            {static_cast<double>(first), static_cast<double>(count)}};
  }

  static Predictions from(const Reading& reading) {
    return {reading.name, reading.text, static_cast<std::int64_t>(reading.values.at(0)),
            static_cast<std::int64_t>(reading.values.at(1))};
  }
};

// A fetch is a `Reading` as it stands: its label, how it is printed, and its first values.

}  // namespace troupe::watch
