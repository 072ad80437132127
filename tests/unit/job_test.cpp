#include "runtime/job/learning_rate.hpp"
#include "runtime/os/files.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

std::string error_for(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return message_from<InputError>([&] { job::parse(text, "job.toml", overrides); });
}

const std::string small = small_job_text;

TEST_CASE("inputs are relative to the job file; output and --set, to the working directory") {
  const job::Path here = std::filesystem::current_path();
  const job::Job job =
      job::parse("output = \"out\"\n" + small, "/jobs/a.toml", {"data.test=t.safetensors"}).job;
  CHECK(job.data.train == std::vector<job::Path>{"/jobs/train.safetensors"});
  CHECK(job.data.test == std::vector{here / "t.safetensors"});
  CHECK(job.output == here / "out");
  CHECK(small_job().output == here / "runs/small");
}

TEST_CASE("a byte-order mark and CRLF change nothing") {
  std::string saved = "\xef\xbb\xbf";
  for (const char character : small)
    saved += character == '\n' ? "\r\n" : std::string(1, character);
  CHECK(job::to_toml(job::parse(saved, "/jobs/small.toml").job) == job::to_toml(small_job()));
}

TEST_CASE("--set takes TOML values, and a bare word as a string") {
  const job::Job job = small_job({"model.sizes=[4, 2]", "cluster.schedule=1f1b", "train.steps=1e3",
                                  "optimizer.lr = 1", "data.shuffle=false", "output=/a/2030-01-01",
                                  "model.options.depth=3"});
  CHECK(job.model.sizes == std::vector<std::int64_t>{4, 2});
  CHECK(job.train.steps == 1000);
  CHECK(job.optimizer.options.lr == 1.0);
  CHECK(!job.data.shuffle);
  CHECK(job.output == "/a/2030-01-01");
  CHECK(job.model.options == "depth = 3");
  for (const std::string name : {"2030_01_31", "0.10", "2030-01-31", "true"}) {
    CHECK(small_job({"output=" + name}).output.filename() == name);
  }
}

TEST_CASE("optimizers have PyTorch's defaults, and groups inherit from their optimizer") {
  CHECK(small_job({"optimizer.kind=adamw"}).optimizer.options.weight_decay == 0.01);
  CHECK(small_job({"optimizer.kind=adagrad"}).optimizer.options.lr == 0.01);
  CHECK(small_job({"optimizer.kind=adagrad"}).optimizer.options.eps == 1e-10);

  const job::Optimizer optimizer =
      small_job({"optimizer.kind=adamw", "optimizer.lr=0.5",
                 R"(optimizer.groups=[{match="*.bias", weight_decay=0}, {match=["0.*"], lr=2}])"})
          .optimizer;
  CHECK(job::group_of(optimizer, "0.bias") == 1);
  CHECK(job::group_of(optimizer, "0.weight") == 2);
  CHECK(job::group_of(optimizer, "2.weight") == 0);
  CHECK(job::options_of(optimizer, 1).lr == 0.5);
  CHECK(job::options_of(optimizer, 2).weight_decay == 0.01);
}

TEST_CASE("a job that is written reads back the same") {
  const job::Job job = small_job(
      {"seed=7", "output=/tmp/a \"quoted\"\\ näme", "optimizer.lr=0.1", "optimizer.momentum=0.9",
       "optimizer.min_lr=1e-7", "optimizer.groups=[{match='*.bias', lr=0.3}]", "cluster.workers=2",
       "cluster.device=['cuda:1', 'cuda:0']", "data.options={a={b=[1, 2]}, c=\"x\\ny\"}"});
  const std::string text = job::to_toml(job);
  const job::Job again = job::parse(text, "/elsewhere/job.toml").job;
  CHECK(job::to_toml(again) == text);
  CHECK(again.output == job.output);
  CHECK(again.data.options == job.data.options);
  CHECK(again.optimizer.groups.at(0).options.lr == 0.3);
  check_contains(text, "lr = 0.1\n");
}

TEST_CASE("only identity keys make another job") {
  const job::Job job = small_job();
  CHECK(job::digest_of(job) == job::digest_of(small_job({"cluster.workers=3", "train.epochs=9"})));
  CHECK(job::digest_of(job) != job::digest_of(small_job({"seed=1"})));
  CHECK(job::differences(job, small_job({"train.batch=8", "train.steps=5"}),
                         job::KeyClass::identity) ==
        std::vector<std::string>{"train.batch: 16 -> 8"});
}

TEST_CASE("a mistake is reported with its place and its cause") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"epoch = 3", "job.toml:12:9: train.epoch: unknown key; did you mean 'train.epochs'?"},
      {"lr = 3", "did you mean 'optimizer.lr'?"},
      {"batch_size = 3", "did you mean 'train.batch'?"},
      {"[optimiser]\nlr = 3", "optimiser: unknown key; did you mean 'optimizer'?"},
      {"[optimizer]\nlearning_rate = 3", "did you mean 'optimizer.lr'?"},
      {"steps = ", "job.toml:12:9: not valid TOML"},
      {"steps = \"5\"", "job.toml:12:9: train.steps: must be a whole number, not the text '5'"},
      {"steps = 2.5", "must be a whole number, not 2.5"},
      {"steps = 0", "must be at least 1 and at most 1000000000000, not 0"},
      {"clip_norm = nan", "must be a finite number"},
      {"micro_batch = 17", "must be at most train.batch (16)"},
      {"precision = \"bfloat\"", "is not one of float32, bfloat16, tf32; did you mean 'bfloat16'?"},
      {"[optimizer]\nbetas = [0.9, 0.9]", "does not apply when optimizer.kind is 'sgd'"},
      {"[optimizer]\nnesterov = true", "needs a momentum"},
      {"[optimizer]\nschedule = \"step\"", "job.toml: optimizer.step_size: is missing"},
      {"[[optimizer.groups]]\nlr = 1", "optimizer.groups[0].match: is missing"},
      {"[cluster]\nworkers = 3\nstages = 2", "must be a multiple of"},
      {"[cluster]\ndevice = \"gpu\"", "'gpu' is not one of auto, cpu, cuda"},
      {"[cluster]\ndevice = \"cpu\"\ntransport = \"nccl\"", "nccl needs GPUs"},
      {R"("\u001b[2J" = 1)", "train.\\x1b[2J: unknown key"},
  };
  for (const auto& [added, message] : cases) check_contains(error_for(small + added), message);

  check_contains(error_for(small + "[cluster]\nservers = 2"),
                 "does not apply when train.trainer is 'collective'");
  check_contains(error_for(small + "reproducible = true"), "needs train.micro_batch");
  check_contains(error_for(small + "[checkpoint]\nevery = \"soon\""), "or a time such as");
  check_contains(error_for(small, {"output=caf\xe9"}), "not valid UTF-8");
  check_contains(error_for(""), "job.toml: model.kind: is missing");
  check_contains(error_for("\xff\xfe["), "UTF-16");
  check_contains(error_for(small, {"train.batch=-1"}), "--set: train.batch: must be at least 1");
  check_contains(error_for(small, {"train.batch"}), "expected KEY=VALUE");
  check_contains(error_for(small, {"model.sizes=[1,"}), "not a valid TOML value");
  check_contains(error_for(small, {"train.batch.x=1"}), "'batch' is not a table");
}

TEST_CASE("--set can change a kind although the file has options of the old one") {
  const auto loaded =
      job::parse(small + "[optimizer]\nmomentum = 0.9", "job.toml", {"optimizer.kind=adam"});
  REQUIRE(loaded.notices.size() == 1);
  check_contains(loaded.notices[0], "optimizer.momentum is ignored");
}

TEST_CASE("--set can change the pipeline although the file has a net_map") {
  const std::string text =
      small + "[cluster]\nworkers = 4\nstages = 2\nnet_map = [3, 5]\n[checkpoint]";
  CHECK(job::parse(text, "job.toml", {"cluster.schedule=gpipe"}).job.cluster.net_map.size() == 2);
  const auto loaded = job::parse(text, "job.toml", {"cluster.stages=4"});
  CHECK(loaded.job.cluster.net_map.empty());
  check_contains(loaded.notices.at(0), "cluster.net_map is ignored");
}

TEST_CASE("the docs name every key") {
  std::string docs;
  for (const auto& page : std::filesystem::directory_iterator(TROUPE_DOCS)) {
    if (page.path().extension() == ".md") docs += os::read_all(os::open_input(page));
  }
  job::Job job;
  job.tables["NAME"];
  for (const job::Key& key : job::keys_of(job)) {
    CHECK_MESSAGE(docs.find('`' + key.name + '`') != docs.npos, key.name);
  }
}

TEST_CASE("learning rates warm up, and then follow their schedule") {
  const auto rate = [](const std::string& schedule, Step step) {
    job::Optimizer optimizer =
        small_job({"optimizer.lr=1", "optimizer.min_lr=0.2", "optimizer.warmup_steps=4"}).optimizer;
    optimizer.schedule = small_job({"optimizer.schedule=" + schedule}).optimizer.schedule;
    return doctest::Approx(job::learning_rate(optimizer, 1, step, 14));
  };
  CHECK(rate("constant", 1) == 0.25);
  CHECK(rate("constant", 14) == 1);
  CHECK(rate("linear", 5) == 1);
  CHECK(rate("linear", 14) == 0.28);
  CHECK(rate("cosine", 10) == 0.6);

  const job::Optimizer stepped =
      small_job({"optimizer.schedule=step", "optimizer.step_size=3"}).optimizer;
  CHECK(job::learning_rate(stepped, 1, 3, 14) == 1);
  CHECK(job::learning_rate(stepped, 1, 7, 14) == doctest::Approx(0.01));
}

}  // namespace
}  // namespace troupe::tests
