#pragma once

#include <csignal>
#include <functional>
#include <string>

namespace troupe::os {

/// SIGINT, SIGTERM, and SIGHUP unless that is ignored, as under nohup.
sigset_t stop_signals();

/// Has `handler` called with the number of each of these signals, on an ordinary thread of its
/// own. Call it before any other thread starts, since they must inherit its mask.
void handle_signals(const sigset_t& set, std::function<void(int)> handler);

/// "SIGTERM".
std::string signal_name(int signal);

}  // namespace troupe::os
