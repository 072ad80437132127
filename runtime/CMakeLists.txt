# Each folder uses only those before it.
foreach(folder os plan job comm device cuda checkpoint net cluster data kernels models tables worker
               scheduler training library script)
  add_subdirectory(${folder})
endforeach()
