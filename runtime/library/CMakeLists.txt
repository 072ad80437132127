# What stands behind include/troupe/.
troupe_library(library PRECOMPILED torch LINKS troupe_training troupe_plugin)
target_link_libraries(troupe_library PRIVATE tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
