#pragma once

#include <chrono>
#include <mutex>
#include <optional>

#include "runtime/scheduler/report/gauges.hpp"
#include "runtime/scheduler/report/http_server.hpp"

namespace troupe::report {

/// Serves `/metrics` and `/healthz` at `report.http`. Any thread may call it.
class Monitor {
 public:
  /// Throws `InputError` if it cannot listen there.
  Monitor(const job::Job& job, Step step, Step last_step) : gauges_(job, step, last_step) {
    try {
      server_.emplace(os::Endpoint::parse("", job.report.http),
                      [this](std::string_view path) { return page_at(path); });
    } catch (const InputError& cause) {
      throw job.error_at("report.http", cause.what());
    }
  }

  std::string url() const { return "http://" + server_->endpoint().to_string() + "/metrics"; }

  void add(const events::Event& event) {
    const std::scoped_lock lock(mutex_);
    gauges_.add(event, now());
  }

 private:
  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }

  HttpServer::Page page_at(std::string_view path) {
    const std::scoped_lock lock(mutex_);
    if (path == "/metrics")
      return {200, gauges_.exposition(), "text/plain; version=0.0.4; charset=utf-8"};
    if (path != "/healthz") return {404, "there are /metrics and /healthz\n"};
    const std::optional<std::string> ailment = gauges_.ailment(now());
    return {ailment ? 503U : 200U, ailment.value_or("ok") + '\n'};
  }

  std::mutex mutex_;
  Gauges gauges_;
  std::optional<HttpServer> server_;
};

}  // namespace troupe::report
