"""Business rules: hide, pin, boost, bury and cap. See docs/rules.md."""
