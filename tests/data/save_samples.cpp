// save-samples JOB EPOCH FILE: a job's samples in file order, as train.FIELD and test.FIELD.

#include <iostream>

#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/data/feeder.hpp"
#include "runtime/job/job_file.hpp"

int main(int argc, char** argv) try {
  using namespace troupe;
  if (argc != 4) throw InputError("usage: save-samples JOB EPOCH FILE");
  const data::Sources sources = data::open_sources(job::load(argv[1]).job);
  checkpoint::TensorMap tensors;
  const auto add = [&](const std::string& prefix, const data::IndexedSource& source) {
    plan::Slice all;
    all.start.epoch = std::stoi(argv[2]);
    all.count = source.size();
    for (const auto& [name, tensor] : data::read_batch(source, all, std::nullopt)) {
      tensors[prefix + name] = tensor;
    }
  };
  add("train.", *sources.train);
  if (sources.test) add("test.", *sources.test);
  checkpoint::write_tensors(argv[3], tensors);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return static_cast<int>(troupe::ExitStatus::bad_input);
}
