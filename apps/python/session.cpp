#include "apps/python/session.hpp"

#include <fstream>
#include <span>

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <c10/core/AutogradState.h>

#include "apps/node/process.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/scheduler/report/folder_lock.hpp"
#include "runtime/script/stage_compute.hpp"
#include "runtime/training/trainers/make.hpp"

namespace troupe::apps {

Session::Session(job::Script script, const std::vector<std::string>& overrides,
                 std::vector<script::ModelTensor> tensors, at::Device device, bool has_stages,
                 bool lends_gradients)
    : script_(std::move(script)),
      job_(script_.load(overrides).job),
      has_stages_(has_stages),
      threads_(at::get_num_threads()) {
  context_.model.emplace(std::move(tensors));
  context_.device = device;
  context_.train_samples = script_.train_samples;
  context_.test_samples = script_.test_samples;
  context_.lends_gradients = lends_gradients;
}

void Session::join(std::vector<std::string> words, const std::string& log) {
  host_.thread = &context_.turns.thread();
  host_.make_trainer = std::bind_front(&Session::make_trainer, this);
  host_.gpu = context_.device.is_cpu() ? -1 : context_.device.index();
  host_.log = [log](const std::string& text) {
    // The scheduler shows a traceback, once.
    const std::string line = report::log_line(text.substr(0, text.find('\n')));
    std::ofstream file(log, std::ios::app);
    (log.empty() ? std::cerr : file) << line;
  };
  start_member(std::move(words), host_, [this](ExitStatus status) { end(status); });
}

std::unique_ptr<worker::Trainer> Session::make_trainer(const job::Job& job, Step last_step,
                                                       worker::ActivityBoard& activity) {
  if (!job::is_script(job)) throw InputError("its job is not a script's");
  job_ = job;
  const auto make = [this](at::Device device,
                           const WorkerPlan& plan) -> std::unique_ptr<training::Compute> {
    if (device != context_.device) {
      throw InputError(concat("the job gives it ", device, ", but its model is on ",
                              context_.device, "; set cluster.device to cpu or cuda"));
    }
    if (has_stages_) return std::make_unique<script::StageCompute>(context_, job_, plan);
    return std::make_unique<script::ScriptCompute>(context_, job_, plan);
  };
  return training::make_collective_trainer(job, last_step, activity, {script_.lines(), make});
}

void Session::end(ExitStatus status) {
  context_.turns.thread().post([this, status] {
    status_ = status;
    is_attended_ = true;
    context_.turns.ask({script::Turn::Kind::end});
  });
  if (status == ExitStatus::done || status == ExitStatus::stopped) return;
  // A script that hangs would never ask for that turn.
  std::this_thread::sleep_for(std::chrono::seconds(10));
  if (!is_attended_) exit_now(status);
}

void Session::close() {
  const auto deadline =
      std::chrono::steady_clock::now() + std::chrono::duration<double>(job_.cluster.timeout);
  // The scheduler removes that folder when it has published all.
  const job::RunFiles files{job_.output};
  const bool awaits_model = status_ == ExitStatus::done && context_.has_final_state;
  while (awaits_model && std::filesystem::exists(files.unpublished()) && report::is_in_use(files) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  signals_.reset();
  at::set_num_threads(threads_);
  c10::AutogradState::get_tls_state().set_multithreading_enabled(true);
}

at::Tensor Session::samples_in(const plan::Slice& slice) const {
  at::Tensor samples = at::arange(slice.start.offset, slice.start.offset + slice.count, at::kLong);
  if (!job_.data.shuffle) return samples;
  const plan::Shuffle order(job_.seed, slice.start.epoch, script_.stored_samples);
  for (std::int64_t& place : std::span(samples.data_ptr<std::int64_t>(), slice.count))
    place = order[place];
  return samples;
}

plan::Slice Session::slice_after(const plan::Slice& slice) const {
  return plan::training_deal(context_.plan.value(), context_.train_samples, job_.train.batch)
      .slice_after(slice);
}

}  // namespace troupe::apps
