troupe_test(observe LINKS troupe_report)

troupe_pytest(observe-tensors FILES test_tensors.py test_inference.py test_losses.py)
troupe_pytest(observe-reports FILES test_reports.py test_table_trainers.py)
