troupe_pytest(partition-results FILES test_results.py test_checkpoints.py test_memory.py)
troupe_pytest(partition-failures FILES test_failures.py)
troupe_pytest(partition-scripts FILES test_scripts.py)
