#include <dlfcn.h>
#include <troupe/plugin.hpp>
#include <troupe/program.hpp>

#include "runtime/library/settings.hpp"
#include "runtime/library/user_code.hpp"

namespace troupe::library {

void load_plugin(const job::Job& job) {
  const job::Path& path = job.model.plugin;
  if (path.empty()) return;
  const auto error = [&](const auto&... cause) {
    return job.error_at("model.plugin", concat(printable(path.string()), cause...));
  };
  void* plugin = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!plugin) {
    std::string_view cause = ::dlerror();
    if (cause.starts_with(path.string() + ": ")) cause.remove_prefix(path.string().size() + 2);
    throw error(" cannot be loaded: ", printable(cause));
  }
  const auto interface =
      reinterpret_cast<const char* (*)()>(::dlsym(plugin, "troupe_plugin_interface"));
  const auto add_to =
      reinterpret_cast<void (*)(Registry&)>(::dlsym(plugin, "troupe_plugin_register"));
  if (!interface || !add_to) throw error(" is not a plugin: it has no TROUPE_PLUGIN function");
  if (std::string_view(interface()) != TROUPE_PLUGIN_INTERFACE) {
    throw error(" was built with ", printable(interface()), ", but this program with ",
                TROUPE_PLUGIN_INTERFACE, "; build it again");
  }
  set_up(job, "model.plugin", path.filename(), [&] { add_to(registry()); });
}

}  // namespace troupe::library
