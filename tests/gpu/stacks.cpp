// The GPU kit preloads this into all that it runs, as such a machine may have no debugger. A thread
// that gets the signal SIGRTMAX appends its stack to the file that TROUPE_STACKS names.

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include <absl/debugging/symbolize.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

namespace {

const char* file_name = nullptr;

// Not all of these calls are safe in a handler, but the process has hung, and is about to be
// killed.
void print_stack(int /*signal*/) {
  const int file = open(file_name, O_WRONLY | O_CREAT | O_APPEND, 0644);
  std::array<void*, 64> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  for (int frame = 2; frame < depth; ++frame) {  // past this function and the kernel's return
    std::array<char, 256> name{"?"};
    absl::Symbolize(frames[frame], name.data(), name.size());
    Dl_info object{.dli_fname = "?"};
    dladdr(frames[frame], &object);
    dprintf(file, "  %s in %s\n", name.data(), object.dli_fname);
  }
  dprintf(file, "\n");
  close(file);
}

[[gnu::constructor]] void listen() {
  file_name = std::getenv("TROUPE_STACKS");
  if (file_name != nullptr) std::signal(SIGRTMAX, print_stack);
}

}  // namespace
