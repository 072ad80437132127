#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "apps/python/member.hpp"
#include "runtime/job/script.hpp"
#include "runtime/script/script_compute.hpp"

namespace troupe::apps {

/// One run of a script, as the package sees it. It is never freed, as its member's threads are not
/// joined.
class Session {
 public:
  Session(job::Script script, const std::vector<std::string>& overrides,
          std::vector<script::ModelTensor> tensors, at::Device device, bool has_stages,
          bool lends_gradients);

  const job::Job& job() const { return job_; }
  script::Context& context() { return context_; }

  void catch_signals(int supervisor) { signals_.emplace(supervisor); }
  /// Becomes a worker. It logs to that file, or with none to the standard error.
  void join(std::vector<std::string> words, const std::string& log);

  /// The script is busy with code of its own, which the job's end must not cut short.
  void leave_loop() { is_attended_ = true; }
  /// Gives the process back to the script. A job that is done has published its model by then.
  void close();
  /// Of this worker, once the turn `end` has come.
  ExitStatus status() const { return status_; }

  /// The samples at these places of an epoch's order.
  at::Tensor samples_in(const plan::Slice& slice) const;
  plan::Slice slice_after(const plan::Slice& slice) const;

 private:
  std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job, Step last_step,
                                                worker::ActivityBoard& activity);
  void end(ExitStatus status);

  const job::Script script_;
  job::Job job_;
  const bool has_stages_;
  const int threads_;
  script::Context context_;
  MemberHost host_;
  std::optional<ScriptSignals> signals_;
  std::atomic<bool> is_attended_ = false;
  ExitStatus status_ = ExitStatus::done;
};

}  // namespace troupe::apps
