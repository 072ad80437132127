# One precompiled header for each of the two heavy dependencies. Sources still include what they
# use: the linter reads them without these.

file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")

troupe_library(precompiled_torch SOURCES "${PROJECT_BINARY_DIR}/empty.cpp" LINKS LibTorch::cpu)
target_precompile_headers(troupe_precompiled_torch PRIVATE <ATen/ATen.h>)

troupe_library(precompiled_caf SOURCES "${PROJECT_BINARY_DIR}/empty.cpp" LINKS CAF::io)
target_precompile_headers(troupe_precompiled_caf PRIVATE <caf/all.hpp>)
