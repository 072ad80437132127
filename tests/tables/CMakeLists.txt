troupe_test(tables LINKS troupe_tables)

troupe_pytest(tables-formulas FILES test_formulas.py test_examples.py)
troupe_pytest(tables-failures FILES test_failures.py test_storage.py test_groups.py)
troupe_pytest(tables-hosts FILES test_hosts.py)
set_tests_properties(tables-hosts PROPERTIES SKIP_REGULAR_EXPRESSION "NOT TESTED")
