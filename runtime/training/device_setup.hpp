#pragma once

#include <memory>

#include "runtime/device/device.hpp"
#include "runtime/job/job.hpp"

namespace troupe::training {

/// Sets this thread up for the plan, as every thread that computes must in every generation.
void adopt_threads(const WorkerPlan& plan);
/// That, and LibTorch's choice of kernels for the whole process.
void adopt_plan(const job::Job& job, const WorkerPlan& plan);
std::shared_ptr<device::Device> open_device(const job::Job& job, const WorkerPlan& plan);

}  // namespace troupe::training
