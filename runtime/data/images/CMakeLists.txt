find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

troupe_library(images LINKS troupe_text troupe_job)
target_link_libraries(troupe_images PRIVATE JPEG::JPEG PNG::PNG)
