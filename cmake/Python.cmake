# The Python package. In the build folder and in an install it is python/, whose `runtime` is a
# link to the programs and libraries. A wheel has those inside.

string(REGEX MATCH "^[0-9]+\\.[0-9]+" minor_version "${LibTorch_VERSION}")
set(version_file "${PROJECT_BINARY_DIR}/${own_folder}/torch-version")
file(CONFIGURE OUTPUT "${version_file}" CONTENT "${minor_version}\n")

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" python/*.py python/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${module}" "${PROJECT_BINARY_DIR}/${module}" SYMBOLIC)
endforeach()
file(CREATE_LINK ../.. "${PROJECT_BINARY_DIR}/python/troupe/runtime" SYMBOLIC)

if(NOT TROUPE_INSTALL)
  return()
endif()

install(DIRECTORY python DESTINATION . PATTERN __pycache__ EXCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/python/troupe/runtime" DESTINATION python/troupe)
install(FILES "${version_file}" DESTINATION ${own_folder})

set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
set(runtime troupe/runtime)
install(TARGETS ${programs} DESTINATION ${runtime}/bin ${in_wheel})
# A wheel holds no links.
install(PROGRAMS $<TARGET_FILE:troupe_troupe> DESTINATION ${runtime}/lib RENAME libtroupe.so ${in_wheel})
if(TARGET troupe_cuda)
  install(TARGETS troupe_cuda DESTINATION ${runtime}/lib ${in_wheel})
endif()
install(FILES "${version_file}" DESTINATION ${runtime}/${own_folder} ${in_wheel})
install(CODE "
  set(folder \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${runtime}\")
  execute_process(COMMAND \"${CMAKE_STRIP}\" \"\${folder}/lib/libtroupe.so\" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND \"${PROJECT_SOURCE_DIR}/tools/bundle_libraries.sh\" \"\${folder}\"
    COMMAND_ERROR_IS_FATAL ANY)" ${in_wheel})
