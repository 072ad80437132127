# What stands behind include/troupe/.
troupe_library(library PRECOMPILED torch LINKS troupe_models troupe_cluster troupe_device troupe_plugin)
target_link_libraries(troupe_library PRIVATE tomlplusplus::tomlplusplus ${CMAKE_DL_LIBS})
