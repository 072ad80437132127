troupe_pytest(python-training FILES test_training.py test_pipelines.py test_backend.py)
troupe_pytest(python-failures FILES test_failures.py test_mistakes.py test_readers.py)
troupe_pytest(python-wheel FILES test_wheel.py)
