# What is installed, and how it finds its libraries wherever it lies. docs/install.md explains that.
# The build folder has the same layout, so a file is installed as it was built and tested.

set(programs cluster-node cluster-ctl cluster-bench cluster-sim)
set(libraries troupe_troupe)
if(TARGET troupe_cuda)
  list(APPEND libraries troupe_cuda)
endif()

set(own_folder lib/troupe)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${own_folder}")
file(CREATE_LINK "${LibTorch_DIR}" "${PROJECT_BINARY_DIR}/${own_folder}/libtorch" SYMBOLIC)

set(own "$ORIGIN/../${own_folder}")
if(SKBUILD)
  set(keeps_link_path OFF)
else()
  set(keeps_link_path ON)
endif()
function(troupe_relocatable)
  foreach(target IN LISTS ARGN)
    set_target_properties(${target} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${own};${own}/libtorch/lib"
      # Last, for libraries outside the system's folders. pip's are gone after its build.
      INSTALL_RPATH_USE_LINK_PATH ${keeps_link_path})
    # The older kind of path, which also serves the libraries that these libraries need.
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
endfunction()
troupe_relocatable(${programs} ${libraries})
if(TARGET troupe_cuda)
  set_property(TARGET troupe_cuda APPEND PROPERTY INSTALL_RPATH
    "${own}/libtorch/../nvidia/cu13/lib" "${own}/libtorch/../nvidia/nccl/lib")
endif()

if(NOT TROUPE_INSTALL)
  return()
endif()

install(TARGETS ${programs} DESTINATION bin)
install(TARGETS troupe_troupe troupe_plugin EXPORT troupe DESTINATION lib)
if(TARGET troupe_cuda)
  install(TARGETS troupe_cuda DESTINATION lib)
endif()
install(FILES "${PROJECT_BINARY_DIR}/${own_folder}/libtorch" DESTINATION ${own_folder})
install(DIRECTORY include/troupe DESTINATION include)
install(DIRECTORY docs examples DESTINATION share/troupe
  REGEX "/examples/(.*/)?(build|runs|__pycache__)$" EXCLUDE)
install(FILES README.md LICENSE DESTINATION share/troupe)

include(CMakePackageConfigHelpers)
set(package "${PROJECT_BINARY_DIR}/package-files")
configure_package_config_file(cmake/troupeConfig.cmake.in "${package}/troupeConfig.cmake"
  INSTALL_DESTINATION lib/cmake/troupe)
write_basic_package_version_file("${package}/troupeConfigVersion.cmake"
  COMPATIBILITY SameMinorVersion)
install(EXPORT troupe NAMESPACE troupe:: FILE troupeTargets.cmake DESTINATION lib/cmake/troupe)
install(FILES "${package}/troupeConfig.cmake" "${package}/troupeConfigVersion.cmake"
  cmake/FindLibTorch.cmake DESTINATION lib/cmake/troupe)

file(CONFIGURE OUTPUT "${package}/name"
  CONTENT "troupe-${PROJECT_VERSION}-torch${LibTorch_VERSION}-${CMAKE_SYSTEM_PROCESSOR}\n")
