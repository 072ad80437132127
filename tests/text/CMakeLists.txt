troupe_test(text SOURCES *_test.cpp LINKS troupe_text)

troupe_program(print-tokens SOURCES print_tokens.cpp LINKS troupe_text)
set_target_properties(print-tokens PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

troupe_pytest(end-to-end-gpt2 FILES test_gpt2.py test_model_folders.py test_bpe.py)
