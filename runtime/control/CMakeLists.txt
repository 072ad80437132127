troupe_library(control LINKS troupe_job troupe_plan)
