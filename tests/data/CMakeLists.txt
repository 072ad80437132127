troupe_test(data SOURCES *_test.cpp LINKS troupe_records)

troupe_program(save-samples SOURCES save_samples.cpp PRECOMPILED torch LINKS troupe_data)
set_target_properties(save-samples PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

troupe_pytest(end-to-end-data FILES test_images.py test_records.py)
troupe_pytest(end-to-end-new-data FILES test_labels.py test_new_data.py)
