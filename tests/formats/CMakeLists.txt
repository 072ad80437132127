troupe_pytest(formats FILES test_stored_runs.py)
