add_subdirectory(comm)
add_subdirectory(device)
