#pragma once

#include <functional>
#include <initializer_list>
#include <string>

namespace troupe::os {

/// Has `handler` called with the number of each of these signals, on an ordinary thread of its
/// own. Call it before any other thread starts, since they must inherit its mask.
void handle_signals(std::initializer_list<int> signals, std::function<void(int)> handler);

/// "SIGTERM".
std::string signal_name(int signal);

}  // namespace troupe::os
