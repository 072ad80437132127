#include <iostream>

#include "apps/ctl/runs.hpp"
#include "messages/text.hpp"
#include "runtime/checkpoint/store.hpp"
#include "runtime/data/records/record.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/job/script.hpp"
#include "runtime/scheduler/report/folder_lock.hpp"

namespace troupe::apps {
namespace {

namespace fs = std::filesystem;

constexpr const char* job_name = "predict.toml";

/// Labels and weights keep their places in a file that does not name its columns, and are not read.
void read_as_trained(job::Job& job, const fs::path& run) {
  job::Data& data = job.data;
  if (data.kind == "slots") data.columns = data::records::slot_order(job);
  if (const auto label = data::records::place_named(data.label); label && data.kind == "csv") {
    std::cerr << "notice: the run's columns are numbered, so the file needs each in its place, "
                 "even the label's, column "
              << *label + 1 << '\n';
  }
  data.label.clear();
  data.weight.clear();
  data.test.clear();
  data.validation = 0;
  data.stride.reset();
  if (data.kind == "text" && fs::exists(run / "alphabet.json")) data.tokenizer_path = run;
}

/// It runs in one process, and has none of the training's reports, hooks or starting weights.
job::Job scoring_job(const fs::path& saved) {
  const job::Job trained =
      job::parse(checkpoint::read_manifest(saved).job, saved / checkpoint::manifest_name).job;
  if (job::is_script(trained))
    throw InputError("this is the run of a Python script; load its model.safetensors there");
  job::Job job{.seed = trained.seed, .model = trained.model, .data = trained.data};
  job.train = {
      .trainer = trained.train.uses_tables() ? job::Trainer::hogwild : job::Trainer::collective,
      .batch = trained.train.batch,
      .loss = trained.train.loss,
      .precision = trained.train.precision,
      .losses = trained.train.losses,
      .infer = true};
  job.train.class_axis = trained.train.class_axis;
  if (!trained.train.uses_tables()) job.train.micro_batch = trained.train.micro_batch;
  job.tables = trained.tables;
  job.copy = trained.copy;
  job.checkpoint.from = saved;
  job.model.reinit.clear();
  if (job.model.path.empty()) job.model.init.clear();
  if (job.model.kind == "resnet") {  // new images need not be of every class
    job.model.classes = checkpoint::StoredModel(saved).tensors().at("fc.bias").shape.at(0);
  }
  read_as_trained(job, saved.parent_path().parent_path());
  return job;
}

fs::path unused_folder(const fs::path& file) {
  const fs::path named = file.has_filename() ? file : file.parent_path();
  const fs::path first = "predictions" / named.stem();
  fs::path folder = first;
  const auto is_free = [&] {  // a command that was refused leaves only its job
    return !fs::exists(folder) ||
           (fs::exists(folder / job_name) && !fs::exists(job::RunFiles{folder}.lock()));
  };
  for (int number = 2; !is_free(); ++number) folder = fs::path(first) += concat('-', number);
  return folder;
}

fs::path checkpoint_of(const fs::path& run) {
  const job::RunFiles files{run};
  if (checkpoint::Store(files.checkpoints()).steps().empty() && report::is_in_use(files)) {
    throw InputError(
        concat(printable(run.string()),
               " is running, and has yet to save; have it do so with cluster-ctl checkpoint"));
  }
  std::vector<std::string> notices;
  const fs::path found = checkpoint::find_checkpoint(run, notices);
  for (const std::string& text : notices) std::cerr << "notice: " << text << '\n';
  return fs::canonical(found);
}

void refuse_other_run(const fs::path& output, const std::string& job, bool overwrite) {
  if (!fs::exists(job::RunFiles{output}.lock())) return;
  if (!fs::exists(output / job_name)) {
    throw InputError(printable(output.string()) +
                     " is the folder of another run; name a new one with --output");
  }
  if (overwrite || os::read_all(os::open_input(output / job_name)) == job) return;
  throw InputError(printable(output.string()) +
                   " holds other predictions; choose another --output, or pass --overwrite");
}

}  // namespace

os::Path write_scoring_job(const os::Path& run, const std::vector<std::string>& files,
                           os::Path output, bool overwrite) {
  job::Job job = scoring_job(checkpoint_of(run));
  job.data.train.clear();
  for (const std::string& file : files)
    job.data.train.push_back(fs::absolute(file).lexically_normal());
  if (output.empty()) output = unused_folder(job.data.train.front());
  job.output = fs::absolute(output);
  refuse_other_run(output, job::to_toml(job), overwrite);

  fs::path path = output / job_name;
  try {
    fs::create_directories(output);
    os::replace_file(path, job::to_toml(job));
  } catch (const std::system_error& error) {
    throw InputError(concat(printable(output.string()), " cannot be written: ",
                            error.code().message(), "; name another folder with --output"));
  }
  return path;
}

}  // namespace troupe::apps
