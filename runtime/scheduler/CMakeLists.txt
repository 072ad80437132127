troupe_library(scheduler LINKS troupe_job)
add_subdirectory(report)
