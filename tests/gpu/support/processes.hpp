#pragma once

#include <functional>
#include <string>
#include <vector>

namespace troupe::gpu_test {

/// Runs `body` in `count` forked processes, which die with this one and after five minutes.
/// Returns, by process, what it returned, "error: " and what it threw, or "signal N".
std::vector<std::string> run_in_processes(int count, const std::function<std::string(int)>& body);

}  // namespace troupe::gpu_test
