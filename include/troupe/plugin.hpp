#pragma once

// For a plugin, which links troupe::plugin. It calls Troupe only through the objects that it is
// handed, so it needs none of the program's symbols.

#include <torch/version.h>
#include <troupe/registry.hpp>

/// A plugin is loaded only by a program that was built with the same. The number rises whenever a
/// class in these headers changes its layout.
#define TROUPE_PLUGIN_INTERFACE "Troupe's plugin interface 1 and LibTorch " TORCH_VERSION

/// Opens the function that is called when the plugin has been loaded:
///
///     TROUPE_PLUGIN(registry) { registry.add_model("mine", describe_mine); }
#define TROUPE_PLUGIN(registry)                                                     \
  extern "C" [[gnu::visibility("default")]] const char* troupe_plugin_interface() { \
    return TROUPE_PLUGIN_INTERFACE;                                                 \
  }                                                                                 \
  extern "C" [[gnu::visibility("default")]] void troupe_plugin_register(            \
      ::troupe::Registry&(registry))
