# Each folder uses only those before it.
foreach(folder os plan job net comm device cuda checkpoint cluster data kernels models tables worker
               scheduler training library script)
  add_subdirectory(${folder})
endforeach()
